import json
import logging

from gpugate.telemetry.logs import QUIET_SECONDS, JsonLines, Unrepeated


def printed(*lines):
    unrepeated = Unrepeated()
    records = (
        logging.makeLogRecord({"created": at, "msg": text, "levelname": "INFO", **more}) for at, text, more in lines
    )
    return [JsonLines().format(record) for record in records if unrepeated.filter(record)]


def test_a_repeated_line_is_counted_and_not_printed():
    lines = printed(*[(second, "denied", {}) for second in range(QUIET_SECONDS + 1)])
    assert [json.loads(line).get("repeated") for line in lines] == [None, QUIET_SECONDS - 1]


def test_each_change_of_an_objects_state_is_printed():
    assert len(printed(*[(1, state, {"object": "Node/n1"}) for state in ("open", "closed", "open", "open")])) == 3


def test_users_text_cannot_forge_a_line():
    [line] = printed((1, 'pod\n{"level": "error"}\x1b[2J', {}))
    assert "\n" not in line and "\x1b" not in line
