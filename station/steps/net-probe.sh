#!/bin/sh
# Tries a TCP connection to each of PORTS (default 443) on each of HOSTS.
# heliograph-mode: read-only
# heliograph-env: HOSTS PORTS

if [ -z "${HOSTS-}" ]; then
	echo "net-probe: name some hosts, as in: heliograph run net-probe HOSTS='db1 db2' PORTS=5432"
	exit 2
fi

# The lists are split at blanks and commas, and never expanded as patterns.
set -f
IFS=" ,$IFS"
status=0
for host in $HOSTS; do
	for port in ${PORTS:-443}; do
		case $host in
		*[!A-Za-z0-9._:-]* | '') target= ;;
		*:*) target="[$host]" ;;
		*) target=$host ;;
		esac
		case $port in
		*[!0-9]* | '') target= ;;
		esac
		if [ -z "$target" ]; then
			printf '%s port %s: not a host name and a port number\n' "$host" "$port"
			status=2
			continue
		fi
		# In FTP the server speaks first, so curl connects and sends nothing unless it is greeted.
		result=$(curl -q --silent --show-error --globoff --noproxy '*' --head --connect-timeout 3 --max-time 3 \
			--output /dev/null --write-out ' %{remote_ip} %{time_connect}' "ftp://$target:$port/" 2>&1)
		case ${result##* } in
		*[1-9]*)
			address=${result% *}
			printf '%s port %s: open (%s, %s s)\n' "$host" "$port" "${address##* }" "${result##* }"
			;;
		*)
			reason=${result#*) }
			printf '%s port %s: failed: %s\n' "$host" "$port" "${reason%%[![:print:]]*}"
			[ "$status" -ne 0 ] || status=1
			;;
		esac
	done
done
exit "$status"
