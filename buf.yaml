version: v2
modules:
  - path: protos
lint:
  use:
    - STANDARD
    - COMMENTS
  except:
    # DataType keeps TensorFlow's value names: DT_INVALID, DT_FLOAT and so on.
    - ENUM_VALUE_PREFIX
    - ENUM_ZERO_VALUE_SUFFIX
breaking:
  use:
    - FILE
