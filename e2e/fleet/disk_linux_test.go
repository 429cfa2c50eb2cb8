package fleet_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/prefixmesh/prefixmesh/e2e/fleet"
	"github.com/prefixmesh/prefixmesh/e2e/harness"
)

// fillDisk makes every write of the process to a file fail, as on a full disk, until room is made.
func fillDisk(t *testing.T, mesh *harness.Mesh) (makeRoom func()) {
	var before unix.Rlimit
	require.NoError(t, unix.Prlimit(mesh.PID(), unix.RLIMIT_FSIZE, nil, &before))
	require.NoError(t, unix.Prlimit(mesh.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Max: before.Max}, nil))
	return func() { require.NoError(t, unix.Prlimit(mesh.PID(), unix.RLIMIT_FSIZE, &before, nil)) }
}

func TestAFullDiskStopsShapingAndLoggingButNoRequest(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string][]string{"hints": nil, "shaping": {truncate}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startProvider(t)
			mesh := harness.StartMesh(t, harness.MeshOptions{Policy: p.policy(settings...)})
			load := p.startLoad(mesh.ProxyURL)
			older := p.agent(mesh.ProxyURL, 1)
			require.NoError(t, older.Run(t.Context(), 3))

			makeRoom := fillDisk(t, mesh)
			awaitStore(t, false, mesh)
			fleet.Await(t, "lost lines to be counted", func() bool { return metric(t, mesh, "prefixmesh_log_dropped_lines_total") > 0 })
			load.carryOn()
			require.NoError(t, older.Run(t.Context(), 3))

			makeRoom()
			awaitStore(t, true, mesh)
			mesh.Log(len(mesh.Log(0)) + 40) // it resumes
			load.stop()
			assert.Equal(t, 1, mesh.Stop(), "the exit code tells of the lost lines")
			assert.Contains(t, mesh.Output(), "write request log")
			mesh.Start() // what was sent meanwhile must have reached the file
			require.NoError(t, older.Run(t.Context(), 2))
			assert.Positive(t, p.Last().Read)
			p.assertUnbroken()
		})
	}
}
