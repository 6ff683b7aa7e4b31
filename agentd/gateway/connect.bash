#!/bin/bash
# Usage: connect HOST PORT
#
# Joins standard input and output to HOST:PORT through the session's proxy, as ssh's ProxyCommand.
# In bash, because that is the one program with sockets that every session has.

host=$1
[[ $host == *:* ]] && host="[$host]"
exec 3<>/dev/tcp/127.0.0.1/@PORT@ || exit
printf 'CONNECT %s:%s HTTP/1.0\r\n\r\n' "$host" "$2" >&3

# From a socket `read` takes one byte at a time, so the server's greeting stays unread.
read -r _ status reason <&3
while read -r header <&3 && [[ $header != $'\r' ]]; do :; done
if [[ $status != 200 ]]; then
    printf '%s\n' "${reason%$'\r'}" >&2
    exit 1
fi

cat <&3 &
exec >&-
cat >&3
kill $! 2>/dev/null
