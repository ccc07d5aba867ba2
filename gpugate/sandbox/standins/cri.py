"""The fields of the container runtime interface (`runtime.v1`) that a kubelet cannot do without.

Messages with the same layout share one class, and what is only echoed back stays bytes.
"""

from gpugate.protobuf import messages

SANDBOX_READY, SANDBOX_STOPPED = 0, 1
CREATED, RUNNING, EXITED = 0, 1, 2

wire = messages(
    Empty={},
    Id={"id": (1, "string")},
    Pair={"key": (1, "string"), "value": (2, "string")},
    State={"state": (1, "int32")},
    Version={
        "version": (1, "string"),
        "runtime_name": (2, "string"),
        "runtime_version": (3, "string"),
        "runtime_api_version": (4, "string"),
    },
    Condition={"type": (1, "string"), "status": (2, "bool")},
    Conditions={"conditions": (1, "repeated Condition")},
    StatusReply={"status": (1, "Conditions")},
    # Pod sandboxes.
    Security={"namespaces": (1, "bytes")},
    LinuxConfig={"security": (2, "Security")},
    SandboxConfig={
        "metadata": (1, "bytes"),
        "labels": (6, "repeated Pair"),
        "annotations": (7, "repeated Pair"),
        "linux": (8, "LinuxConfig"),
    },
    RunSandbox={"config": (1, "SandboxConfig")},
    Network={"ip": (1, "string")},
    Namespaces={"options": (2, "bytes")},
    LinuxStatus={"namespaces": (1, "Namespaces")},
    SandboxStatus={
        "id": (1, "string"),
        "metadata": (2, "bytes"),
        "state": (3, "int32"),
        "created_at": (4, "int64"),
        "network": (5, "Network"),
        "linux": (6, "LinuxStatus"),
        "labels": (7, "repeated Pair"),
        "annotations": (8, "repeated Pair"),
    },
    SandboxStatusReply={"status": (1, "SandboxStatus")},
    SandboxFilter={"id": (1, "string"), "state": (2, "State"), "labels": (3, "repeated Pair")},
    ListSandboxes={"filter": (1, "SandboxFilter")},
    Sandbox={
        "id": (1, "string"),
        "metadata": (2, "bytes"),
        "state": (3, "int32"),
        "created_at": (4, "int64"),
        "labels": (5, "repeated Pair"),
        "annotations": (6, "repeated Pair"),
    },
    Sandboxes={"items": (1, "repeated Sandbox")},
    # Containers.
    ContainerConfig={
        "metadata": (1, "bytes"),
        "image": (2, "Id"),
        "labels": (9, "repeated Pair"),
        "annotations": (10, "repeated Pair"),
    },
    CreateContainer={"sandbox_id": (1, "string"), "config": (2, "ContainerConfig")},
    StopContainer={"id": (1, "string"), "timeout": (2, "int64")},
    ContainerStatus={
        "id": (1, "string"),
        "metadata": (2, "bytes"),
        "state": (3, "int32"),
        "created_at": (4, "int64"),
        "started_at": (5, "int64"),
        "finished_at": (6, "int64"),
        "exit_code": (7, "int32"),
        "image": (8, "Id"),
        "image_ref": (9, "string"),
        "reason": (10, "string"),
        "labels": (12, "repeated Pair"),
        "annotations": (13, "repeated Pair"),
        "log_path": (15, "string"),
    },
    ContainerStatusReply={"status": (1, "ContainerStatus")},
    ContainerFilter={
        "id": (1, "string"),
        "state": (2, "State"),
        "sandbox_id": (3, "string"),
        "labels": (4, "repeated Pair"),
    },
    ListContainers={"filter": (1, "ContainerFilter")},
    Container={
        "id": (1, "string"),
        "sandbox_id": (2, "string"),
        "metadata": (3, "bytes"),
        "image": (4, "Id"),
        "image_ref": (5, "string"),
        "state": (6, "int32"),
        "created_at": (7, "int64"),
        "labels": (8, "repeated Pair"),
        "annotations": (9, "repeated Pair"),
    },
    Containers={"items": (1, "repeated Container")},
    Exec={"command": (2, "repeated string")},
    ExecReply={"exit_code": (3, "int32")},
    # Images.
    ImageRequest={"image": (1, "Id")},
    Image={"id": (1, "string"), "size": (4, "uint64")},
    ImageReply={"image": (1, "Image")},
)
