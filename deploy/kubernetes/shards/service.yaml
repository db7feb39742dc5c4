# Headless, so that each shard has a name of its own: gradwire-shard-0.gradwire-shard:50051 and so on.
# Clients list those in order. The Service's own name leads to any pod, so it is no shard's address.
apiVersion: v1
kind: Service
metadata:
  name: gradwire-shard
spec:
  clusterIP: None
  selector: { app: gradwire-shard }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc }
    - { name: http, port: 9464, targetPort: http }
