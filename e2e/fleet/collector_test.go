package fleet_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/e2e/harness"
)

func TestAFailedCollectorHoldsNoRequestAndNoShutdown(t *testing.T) {
	t.Parallel()
	hung, err := net.Listen("tcp", "127.0.0.1:0") // the kernel accepts connections, and nobody reads them
	require.NoError(t, err)
	t.Cleanup(func() { _ = hung.Close() })
	for state, address := range map[string]string{"dead": harness.DeadAddr(t), "hung": hung.Addr().String()} {
		for _, protocol := range []string{"grpc", "http/protobuf"} {
			t.Run(state+" "+protocol, func(t *testing.T) {
				t.Parallel()
				p := startProvider(t)
				mesh := harness.StartMesh(t, harness.MeshOptions{Policy: p.policy(), Env: []string{
					"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + address, "OTEL_EXPORTER_OTLP_PROTOCOL=" + protocol,
					// A small queue is soon full. An export lasts longer than any wait of this test.
					"OTEL_BSP_MAX_QUEUE_SIZE=8", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE=4", "OTEL_METRIC_EXPORT_INTERVAL=20",
					"OTEL_BSP_EXPORT_TIMEOUT=600000", "OTEL_METRIC_EXPORT_TIMEOUT=600000", "OTEL_EXPORTER_OTLP_TIMEOUT=600000",
				}})
				load := p.startLoad(mesh.ProxyURL)
				load.carryOn()
				load.stop()
				mesh.Log(int(load.answered.Load()))
				assert.Equal(t, 1.0, metric(t, mesh, "prefixmesh_policy_valid"), "/metrics needs no collector")
				assert.Zero(t, mesh.Stop())
			})
		}
	}
}
