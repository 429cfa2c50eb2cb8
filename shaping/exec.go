package shaping

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

const (
	textPlaceholder = "{text}"
	// pipeGrace is how long a program's output may stay open after the program has ended.
	pipeGrace = 500 * time.Millisecond

	errStart       reason = "cannot_start"
	errExitStatus  reason = "exit_status"
	errLeftRunning reason = "output_left_open"
)

type program struct {
	command  []string
	protocol string
	dir      string
	env      map[string]string
	envFiles map[string]string
	passEnv  []string
}

func execOp(p *params) step {
	p.require("command")
	prog := &program{
		command:  p.list("command"),
		protocol: p.choice("protocol", "json", "text", "lines", "argv"),
		dir:      p.text("cwd", ""),
		env:      p.table("env"),
		envFiles: p.table("env_files"),
		passEnv:  append(p.list("pass_env"), "PATH", "HOME", "TMPDIR", "LANG", "LC_ALL", "TZ"),
	}
	if len(prog.command) == 0 || prog.command[0] == "" {
		p.fail("command", "command must name a program, as in [python3, mine.py]")
	}
	for i, arg := range prog.command {
		switch {
		case !strings.Contains(arg, textPlaceholder) || prog.protocol != "argv":
		case i == 0 || slices.Contains([]string{"-c", "-lc", "-ec", "-e", "--eval", "-Command"}, prog.command[i-1]):
			p.fail("command", "%s here would run the text as code: give it an argument of its own", textPlaceholder)
		}
	}
	return external(p, prog.run)
}

func (prog *program) run(ctx context.Context, in Input) (string, error) {
	env, err := prog.environment()
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	output := &boundedBuffer{limit: outputLimit(in), overflow: func() { cancel(errTooLarge) }}

	// Standard error is discarded, since it may quote the text.
	cmd := exec.CommandContext(ctx, prog.command[0], prog.command[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.WaitDelay = prog.dir, env, output, pipeGrace
	switch prog.protocol {
	case "json":
		cmd.Stdin = strings.NewReader(envelope("exec", in) + "\n")
	case "text":
		cmd.Stdin = strings.NewReader(in.Text)
	case "lines":
		cmd.Stdin = strings.NewReader(protocolKind(in.Kind) + "\n" + in.Text)
	case "argv":
		cmd.Args = withText(prog.command, in.Text)
	}
	killAsGroup(cmd)
	if cmd.Start() != nil {
		return "", errStart
	}
	err = cmd.Wait()
	_ = cmd.Cancel() // Ends whatever the program left behind.
	switch {
	case ctx.Err() != nil:
		return "", context.Cause(ctx)
	case errors.Is(err, exec.ErrWaitDelay):
		return "", errLeftRunning
	case err != nil:
		return "", errExitStatus
	}
	return answer(output.text.String())
}

// environment returns all that the child sees. Later entries win.
func (prog *program) environment() ([]string, error) {
	env := []string{"PYTHONIOENCODING=utf-8"}
	for _, name := range prog.passEnv {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	for name, value := range prog.env {
		env = append(env, name+"="+value)
	}
	for name, path := range prog.envFiles {
		value, err := readSecret(path)
		if err != nil {
			return nil, err
		}
		env = append(env, name+"="+value)
	}
	return env, nil
}

// withText puts text in place of each placeholder, or else last. An argument that the text would
// turn into an option gets a leading space, unless it comes after "--".
func withText(command []string, text string) []string {
	args := slices.Clone(command)
	if !slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, textPlaceholder) }) {
		args = append(args, textPlaceholder)
	}
	optionsEnded := false
	for i, arg := range args {
		if !optionsEnded && strings.HasPrefix(arg, textPlaceholder) && strings.HasPrefix(text, "-") {
			arg = " " + arg
		}
		optionsEnded = optionsEnded || arg == "--"
		args[i] = strings.ReplaceAll(arg, textPlaceholder, text)
	}
	return args
}
