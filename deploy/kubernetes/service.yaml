# Headless, so that a client of dns:///gradwire:50051 sees every pod and spreads its calls itself.
apiVersion: v1
kind: Service
metadata:
  name: gradwire
spec:
  clusterIP: None
  selector: { app: gradwire }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc }
    - { name: http, port: 9464, targetPort: http }
