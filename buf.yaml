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
  ignore_only:
    # Cast's attrs keep TensorFlow's names, DstT and Truncate.
    FIELD_LOWER_SNAKE_CASE:
      - protos/gradwire/v1/logic.proto
breaking:
  use:
    - FILE
