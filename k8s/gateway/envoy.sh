#!/bin/bash
# The gateway's Envoy is the sidecar's, but listens on the pod's address and drains before it stops.
set -eu

admin() {
	exec 3<>/dev/tcp/127.0.0.1/9901
	printf '%s HTTP/1.1\r\nHost: admin\r\nConnection: close\r\nContent-Length: 0\r\n\r\n' "$1" >&3
	cat <&3
}

case $1 in
start)
	exec envoy --concurrency 2 --disable-hot-restart --log-level warn --drain-strategy immediate --config-yaml "$(sed \
		-e 's|127.0.0.1, port_value: 8080|0.0.0.0, port_value: 8080|' \
		-e 's|allow_paths: \[|&prefix: /drain_listeners, |' "$2")"
	;;
drain)
	# SIGTERM ends Envoy at once. So ask clients to reconnect, give the Service time to drop this pod, and
	# wait for the open requests.
	admin 'POST /drain_listeners?graceful&skip_exit' >/dev/null
	sleep 5
	while admin 'GET /stats?filter=http.agents.downstream_rq_active' | grep -q 'rq_active: [1-9]'; do
		sleep 1
	done
	;;
esac
