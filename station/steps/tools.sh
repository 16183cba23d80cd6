#!/bin/sh
# Which common tools a step can use here, and where they are.
# heliograph-mode: read-only

for tool in sh bash busybox awk sed grep tar gzip curl wget openssl ssh jq git python3 perl \
	ip ss netstat dig nslookup nc ping traceroute tcpdump lsof strace \
	systemctl journalctl docker podman kubectl psql mysql sqlite3; do
	printf '%-12s %s\n' "$tool" "$(command -v "$tool" || echo -)"
done
