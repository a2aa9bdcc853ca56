#!/bin/sh
set -e
touch /data/entries
if [ "$REQUEST_METHOD" = POST ]; then
    printf '%s\n' "$(head -c 200 | tr -d '\r\n')" >> /data/entries
    # The answer promises that the line outlives a power cut.
    sync /data/entries /data
fi
printf 'Content-Type: text/plain\r\n\r\n'
cat /data/entries
