package fleet_test

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/e2e/fleet"
	"github.com/prefixmesh/prefixmesh/e2e/harness"
	"github.com/prefixmesh/prefixmesh/policy"
)

func instance(mesh *harness.Mesh) gjson.Result {
	return gjson.Get(mesh.Admin("/api/report"), "instances.0")
}

func TestAReloadUnderLoadDropsNoRequest(t *testing.T) {
	t.Parallel()
	for name, save := range map[string]func(*testing.T, *harness.Mesh, string){
		"ConfigMap": func(t *testing.T, mesh *harness.Mesh, text string) {
			fleet.Project(t, filepath.Dir(mesh.PolicyFile), map[string]string{filepath.Base(mesh.PolicyFile): text})
		},
		"editor that keeps a backup": func(t *testing.T, mesh *harness.Mesh, text string) {
			require.NoError(t, os.Rename(mesh.PolicyFile, mesh.PolicyFile+"~"))
			require.NoError(t, os.WriteFile(mesh.PolicyFile, []byte(text), 0o600))
		},
		"write in place and SIGHUP": func(t *testing.T, mesh *harness.Mesh, text string) {
			require.NoError(t, os.WriteFile(mesh.PolicyFile, []byte(text), 0o600))
			mesh.Signal(syscall.SIGHUP)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startProvider(t)
			mesh := harness.StartMesh(t, harness.MeshOptions{Policy: p.policy()})
			if name == "ConfigMap" {
				require.NoError(t, os.Remove(mesh.PolicyFile))
				save(t, mesh, p.policy())
			}
			load := p.startLoad(mesh.ProxyURL, startEnvoy(t, p, mesh).URL)
			var hash string
			apply := func(text string) {
				parsed, err := policy.Parse("policy.yaml", []byte(text), policy.Options{})
				require.NoError(t, err)
				hash = parsed.Hash
				save(t, mesh, text)
				fleet.Await(t, "the new policy", func() bool { return instance(mesh).Get("policy_hash").Str == hash })
				assert.False(t, instance(mesh).Get("policy_error").Exists())
				assert.Equal(t, 1.0, metric(t, mesh, "prefixmesh_policy_valid"))
				load.carryOn()
			}
			apply(p.policy(truncate))

			save(t, mesh, p.policy("shape: {tool_result: [{op: trunkate}]}"))
			fleet.Await(t, "the refusal", func() bool { return metric(t, mesh, "prefixmesh_policy_valid") == 0 })
			assert.Regexp(t, `policy\.yaml:8: .*trunkate`, instance(mesh).Get("policy_error").Str)
			assert.Equal(t, 1.0, metric(t, mesh, "prefixmesh_policy_info", fmt.Sprintf("%q", hash)))
			load.carryOn()
			shortened := p.shortened.Load()
			load.carryOn()
			assert.Greater(t, p.shortened.Load(), shortened, "the old policy stopped shaping")

			apply(p.policy())
			load.stop()
			p.assertUnbroken()
		})
	}
}

func TestModesAreSwitchesThatNeedNoRestart(t *testing.T) {
	t.Parallel()
	p := startProvider(t)
	mesh := harness.StartMesh(t, harness.MeshOptions{Policy: p.policy(truncate)})
	envoy := startEnvoy(t, p, mesh)
	shaped := p.agent(envoy.URL, 1)
	require.NoError(t, shaped.Run(t.Context(), 3))
	// untouched reports whether the third request of a new conversation arrives as it was sent.
	untouched := func(door string, seed uint64) bool {
		agent := p.agent(door, seed)
		require.NoError(t, agent.Run(t.Context(), 2))
		before := p.shortened.Load()
		require.NoError(t, agent.Run(t.Context(), 1))
		return p.Last().Markers == 0 && p.shortened.Load() == before
	}

	for i, mode := range []string{"observe", "off", "enforce"} {
		mesh.SetPolicy("mode: " + mode + "\n" + p.policy(truncate))
		assert.Equal(t, mode != "enforce", untouched(envoy.URL, uint64(10+i)), mode)
		assert.Equal(t, mode != "enforce", untouched(mesh.ProxyURL, uint64(20+i)), mode)
		if mode != "off" {
			require.NoError(t, shaped.Run(t.Context(), 2), "forms replay under %s", mode)
			p.assertUnbroken()
		}
	}

	// As the docs warn, off replays nothing. Switching back heals the conversation.
	mesh.SetPolicy("mode: off\n" + p.policy(truncate))
	require.ErrorContains(t, shaped.Run(t.Context(), 1), "thinking_binding")
	mesh.SetPolicy("mode: observe\n" + p.policy(truncate))
	require.NoError(t, shaped.Run(t.Context(), 2))
}
