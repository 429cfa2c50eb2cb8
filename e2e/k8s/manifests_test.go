// Package k8s_test checks the manifests against a real API server, and runs their containers as local processes.
package k8s_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"github.com/prefixmesh/prefixmesh/e2e/harness"
)

// kubectl runs with no configuration but its arguments.
func kubectl(t *testing.T, input string, args ...string) (string, error) {
	t.Helper()
	cmd := exec.Command(harness.Program(t, "kubectl"), args...)
	cmd.Env, cmd.Stdin = []string{"HOME=" + t.TempDir()}, bytes.NewBufferString(input)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func manifests(name string) string { return filepath.Join(harness.Root(), "k8s", name) }

// render returns the objects of a kustomization.
func render(t *testing.T, dir string) (objects []gjson.Result) {
	t.Helper()
	output, err := kubectl(t, "", "kustomize", dir)
	require.NoError(t, err, output)
	for decoder := yaml.NewDecoder(bytes.NewBufferString(output)); ; {
		var object any
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return objects
		}
		require.NoError(t, err)
		objects = append(objects, gjson.Parse(marshal(t, object)))
	}
}

func marshal(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

// find returns the first object of a kind, with the given name unless that is empty.
func find(t *testing.T, objects []gjson.Result, kind, name string) gjson.Result {
	t.Helper()
	for _, object := range objects {
		if object.Get("kind").Str == kind && (name == "" || object.Get("metadata.name").Str == name) {
			return object
		}
	}
	require.Failf(t, "missing object", "no %s %s", kind, name)
	return gjson.Result{}
}

// team returns a kustomization, outside the checkout, that adds components to a team's own workload.
func team(t *testing.T, kind string, components ...string) string {
	text, err := os.ReadFile(manifests("example/agent.yaml"))
	require.NoError(t, err)
	var workload harness.Object
	require.NoError(t, yaml.Unmarshal(text, &workload))
	if workload["kind"] = kind; kind == "Job" {
		workload["apiVersion"] = "batch/v1"
		delete(harness.Find(workload, "spec"), "selector")
		harness.Find(workload, "spec", "template", "spec")["restartPolicy"] = "Never"
	}
	dir, kustomization := t.TempDir(), "resources: [agent.json]\ncomponents:\n"
	for _, component := range components {
		path, err := filepath.Rel(dir, manifests(component))
		require.NoError(t, err)
		kustomization += fmt.Sprintf("  - %q\n", path)
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "agent.json"), []byte(marshal(t, workload)), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(kustomization), 0o600))
	return dir
}
