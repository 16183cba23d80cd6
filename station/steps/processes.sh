#!/bin/sh
# Every process, the busiest first. Arguments are left out, since they often hold secrets.
# heliograph-mode: read-only

# The smallest build of BusyBox's ps ignores every option, and shows the arguments.
case $(ps -o comm=ONLY_NAMES 2>/dev/null) in
ONLY_NAMES*)
	ps -eo pid,ppid,user,pcpu,pmem,rss,etime,stat,comm --sort=-pcpu 2>/dev/null && exit
	ps -A -o pid,ppid,user,stat,comm 2>/dev/null && exit
	;;
esac
echo 'PID NAME STATE'
for file in /proc/[0-9]*/stat; do
	{ read -r line <"$file"; } 2>/dev/null || continue
	state=${line##*) }
	echo "${line%) *}) ${state%% *}"
done
