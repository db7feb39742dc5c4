"""What client and server share: errors, the tensor codec, framing and buffers."""
