apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: entries
  annotations:
    # The entries outlive an uninstall.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Mi}}
