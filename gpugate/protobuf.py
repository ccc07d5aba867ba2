"""Protobuf messages declared by the few fields we use, so that no generated code has to be kept."""

from types import SimpleNamespace

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def messages(**declared: dict[str, tuple[int, str]]) -> SimpleNamespace:
    """Builds message classes from `Name={"field": (number, "type")}`.

    A type is a scalar (`string`, `int64`, `bool`, `bytes`, ...) or another message of the same call, with
    `repeated ` in front for a list. On the wire a map is a list of messages with the fields 1 and 2.
    """
    file = descriptor_pb2.FileDescriptorProto(name="gpugate.proto", syntax="proto3")
    for name, fields in declared.items():
        message = file.message_type.add(name=name)
        for field_name, (number, spelling) in fields.items():
            repeated, _, kind = spelling.rpartition(" ")
            label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in declared:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    return SimpleNamespace(**message_factory.GetMessages([file], descriptor_pool.DescriptorPool()))
