apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [service.yaml, statefulset.yaml]
labels:
  - pairs: {app.kubernetes.io/name: kmstream}
    includeSelectors: true
configMapGenerator:
  - name: kmstream
    files: [kmstream.toml]
# Build deploy/Dockerfile, push it, and name it here.
images:
  - name: kmstream
    newName: registry.example/kmstream
    newTag: 0.3.0
