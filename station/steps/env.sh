#!/bin/sh
# A snapshot of the host: system, clock, load, memory and network.
# heliograph-mode: read-only

show() {
	title=$1
	shift
	command -v "$1" >/dev/null || return 1
	printf '\n== %s\n' "$title"
	"$@" 2>&1 || true
}

printf 'host: %s\nuser: %s\ntime: %s\n' "$(uname -n)" "$(id)" "$(date -u +%Y-%m-%dT%H:%M:%SZ)"
show kernel uname -srm
[ ! -r /etc/os-release ] || show system grep '^PRETTY_NAME=' /etc/os-release
show uptime uptime || show load cat /proc/loadavg
show memory free -m || show memory head -n 3 /proc/meminfo
show addresses ip -o address || show addresses ifconfig -a
show routes ip route || show routes netstat -rn
[ ! -r /etc/resolv.conf ] || show resolvers grep -v '^#' /etc/resolv.conf
exit 0
