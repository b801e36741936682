apiVersion: v1
kind: Service
metadata:
  name: kmstream
spec:
  selector: {app.kubernetes.io/name: kmstream}
  ports:
    - {name: http, port: 9750, targetPort: http}
