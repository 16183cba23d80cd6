#!/bin/sh
# Free space and inodes on every file system, and which are read-only.
# heliograph-mode: read-only

echo '== space'
df -Ph
status=$?
printf '\n== inodes\n'
df -Pi 2>&1
printf '\n== read-only mounts\n'
[ ! -r /proc/mounts ] || while read -r device place kind options _; do
	case $options in
	ro | ro,*) echo "$place ($kind on $device)" ;;
	esac
done </proc/mounts
exit "$status"
