//go:build linux

// Package bench measures the mesh beside its floors and peers, as `make bench` does. Every server is
// a process of its own whose CPU time is read from the kernel, and the servers take turns on the
// same requests, so that ratios hold on a busy machine. docs/performance.md has the method.
package bench

import (
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	kb       = 1000
	mb       = 1000 * kb
	inFlight = 16
)

var (
	rounds          = flag.Int("rounds", 3, "how many times each server gets a fresh set of conversations")
	soak            = flag.Duration("soak", 30*time.Second, "how long BenchmarkSoak runs")
	binary          = flag.String("binary", "", "a prefixmesh to measure in place of this checkout's")
	upstreamAddress = flag.String("upstream", "127.0.0.1:0", "where the provider listens, for a proxy peer that must be told")
	peers           []server
)

func TestMain(m *testing.M) {
	if kind := os.Getenv(floorVariable); kind != "" {
		serveFloor(kind)
	}
	flag.Func("peer", "another server to measure: `NAME,KIND,ADDRESS,PID`, where KIND is extproc, aigateway or proxy", func(value string) error {
		parts := strings.Split(value, ",")
		if len(parts) != 4 {
			return fmt.Errorf("want NAME,KIND,ADDRESS,PID")
		}
		pid, err := strconv.Atoi(parts[3])
		peers = append(peers, server{name: parts[0], kind: parts[1], address: parts[2], pid: pid})
		return err
	})
	os.Exit(m.Run())
}

// A server is a process under measurement.
type server struct {
	name, kind, address string
	pid                 int
}

func peersOf(kinds ...string) (found []server) {
	for _, peer := range peers {
		for _, kind := range kinds {
			if peer.kind == kind {
				found = append(found, peer)
			}
		}
	}
	return found
}

// cpu returns the time that all the threads of the process have run.
func (s server) cpu(b *testing.B) time.Duration {
	var now unix.Timespec
	require.NoError(b, unix.ClockGettime(int32(^s.pid<<3|2), &now)) // the clock of clock_getcpuclockid(3)
	return time.Duration(now.Nano())
}

// memory returns a line of the process's status, such as VmRSS, in megabytes.
func (s server) memory(b *testing.B, name string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.pid))
	require.NoError(b, err)
	_, rest, _ := strings.Cut(string(status), name+":")
	kibibytes, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	require.NoError(b, err)
	return kibibytes * 1024 / mb
}

// A sender makes one request and reads all of its response.
type sender func(in input, body []byte) error

// A contender is a server and the way to reach it.
type contender struct {
	server
	send sender
}

// each runs work for every index below n, inFlight at a time.
func each(b *testing.B, n int, work func(i int) error) {
	var next atomic.Int64
	var group errgroup.Group
	for range inFlight {
		group.Go(func() (err error) {
			for i := int(next.Add(1)) - 1; i < n && err == nil; i = int(next.Add(1)) - 1 {
				err = work(i)
			}
			return err
		})
	}
	require.NoError(b, group.Wait())
}

// race returns each contender's CPU time per request, in milliseconds. The first request of a
// conversation is sent beforehand and not counted.
func race(b *testing.B, in input, contenders []contender) []float64 {
	spent, requests := make([]float64, len(contenders)), 0
	for round := range *rounds + 1 {
		conversations := in.conversations()
		for turn := range contenders {
			i := (turn + round) % len(contenders)
			c := contenders[i]
			each(b, len(conversations), func(n int) error { return c.send(in, conversations[n][0]) })
			time.Sleep(settle)
			before := c.cpu(b)
			each(b, len(conversations), func(n int) (err error) {
				for _, body := range conversations[n][1:] {
					if err == nil {
						err = c.send(in, body)
					}
				}
				return err
			})
			time.Sleep(settle)
			if round > 0 { // the first warms up pools and connections
				spent[i] += (c.cpu(b) - before).Seconds() * 1000
			}
		}
		for _, bodies := range conversations {
			requests += min(round, 1) * (len(bodies) - 1)
		}
	}
	for i := range spent {
		spent[i] /= float64(requests)
	}
	return spent
}

// settle is long enough for background writes and span export to be done and counted.
const settle = 300 * time.Millisecond

// A table prints itself when its benchmark ends.
type table struct {
	mu sync.Mutex
	w  *tabwriter.Writer
}

func newTable(b *testing.B, title string, columns ...string) *table {
	var text strings.Builder
	t := &table{w: tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)}
	fmt.Fprintf(t.w, "\n%s\n%s\n", title, strings.Join(columns, "\t"))
	b.Cleanup(func() {
		require.NoError(b, t.w.Flush())
		fmt.Println(text.String())
	})
	return t
}

func (t *table) row(format string, cells ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Fprintf(t.w, format+"\n", cells...)
}

// compare races contenders on each input, and shows each beside the first.
func compare(b *testing.B, title string, contenders []contender, inputs ...input) {
	columns := []string{""}
	for _, c := range contenders {
		columns = append(columns, c.name)
	}
	t := newTable(b, title, columns...)
	for _, in := range inputs {
		spent := race(b, in, contenders)
		line := fmt.Sprintf("%s\t%.3f", in.name, spent[0])
		for _, ms := range spent[1:] {
			line += fmt.Sprintf("\t%.3f (%.2fx)", ms, ms/spent[0])
		}
		t.row("%s", line)
	}
}
