// Gets the gradients of the model of ../xor_model.py, and trains it. It needs protoc and protoc-gen-go:
//
//	go generate && go mod tidy && go run . [HOST:PORT]
package main

//go:generate sh -c "protoc -I../../protos --go_out=. --go_opt=module=gradwire ../../protos/gradwire/v1/*.proto"

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"

	pb "gradwire/v1"
)

type tensors = map[string]*pb.Tensor

func shape(sizes ...int64) *pb.TensorShape {
	result := &pb.TensorShape{}
	for _, size := range sizes {
		result.Dim = append(result.Dim, &pb.TensorShape_Dim{Size: size})
	}
	return result
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func call(server *grpc.ClientConn, name string, inputs tensors) tensors {
	// With an id of its own, a step that gRPC or a proxy sends again is applied once.
	id := make([]byte, 16)
	_, err := rand.Read(id)
	check(err)
	request := &pb.CallRequest{Function: "xor/" + name, Inputs: inputs, RequestId: hex.EncodeToString(id)}
	reply := &pb.CallResponse{}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	check(server.Invoke(ctx, "/gradwire.v1.GradientService/Call", request, reply))
	return reply.Outputs
}

func main() {
	address := "127.0.0.1:50051"
	if len(os.Args) > 1 {
		address = os.Args[1]
	}
	// Newer libraries prefer grpc.NewClient, and still have these.
	server, err := grpc.Dial(address, grpc.WithInsecure())
	check(err)
	defer server.Close()

	x := &pb.Tensor{Dtype: pb.DataType_DT_FLOAT, TensorShape: shape(4, 2), FloatVal: []float32{0, 0, 0, 1, 1, 0, 1, 1}}
	labels := &pb.Tensor{Dtype: pb.DataType_DT_INT64, TensorShape: shape(4), Int64Val: []int64{0, 1, 1, 0}}
	batch := tensors{"x": x, "labels": labels}

	fmt.Println("grad/b2:", call(server, "gradients", batch)["grad/b2"].FloatVal)
	for step := 0; step < 30; step++ {
		loss := call(server, "train", batch)["loss"].FloatVal[0]
		if step%10 == 0 {
			fmt.Printf("step %d: loss %g\n", step, loss)
		}
	}
	fmt.Println("logits:", call(server, "forward", tensors{"x": x})["logits"].FloatVal)
}
