#!/bin/sh
# Prints one HelmChart that holds the whole guestbook. Save it in a server's manifests folder.
set -eu
cd "$(dirname "$0")"

cat << END
apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata: {name: guestbook, namespace: kube-system}
spec:
  targetNamespace: guestbook
  createNamespace: true
  valuesContent: |
    host: guestbook.example.test
    image: busybox:1.37
  chartContent: $(tar -cz chart | base64 -w 0)
END
