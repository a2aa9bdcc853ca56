#!/bin/sh
if [ "$REQUEST_METHOD" = POST ]; then set -- --post-data "$(head -c 200)"; fi
entries=$(timeout 3 wget -q -O - "$@" http://store/) || printf 'Status: 502 The store does not answer\r\n'
printf 'Content-Type: text/plain\r\n\r\n%s\n' "$entries"
