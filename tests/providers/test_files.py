"""Images and files, as inputs and as tools' results."""

import base64
import json
import time

import pytest

from callsheet import Binary, InvalidInput, Role, Task, tool
from callsheet.actors.auditor import Auditor
from callsheet.cli.batch.rows import RowReader
from callsheet.cli.inputs import from_pairs
from callsheet.contracts.runs import Submission
from callsheet.service.erasure import erase_user
from callsheet.store.archive.archive import Archive
from callsheet.testing import call
from tests.desk import HOSTED, MODELS, one_task, project_of
from tests.providers.conftest import APIS
from tests.providers.server import Step

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
SEEN = base64.b64encode(PNG).decode()[:24]


def pdf(text):
    page = f"BT /F1 12 Tf 20 100 Td ({text}) Tj ET"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 200]/Contents 4 0 R"
        "/Resources<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>",
        f"<</Length {len(page)}>>\nstream\n{page}\nendstream",
    ]
    data, table = "%PDF-1.4\n", "xref\n0 5\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(data):010} 00000 n \n"
        data += f"{number} 0 obj\n{each}\nendobj\n"
    return f"{data}{table}trailer<</Size 5/Root 1 0 R>>\nstartxref\n{len(data)}\n%%EOF".encode()


BILL = pdf("Invoice INV-4471 for ann@example.com")


@tool(effect="read")
def photograph() -> dict:
    """Take a photo."""
    return {"photo": PNG, "bill": Binary(BILL, name="bill.pdf")}


def reader(kind="file", **more):
    return one_task(description="Read {given}.", inputs={"given": kind}, **more)


@pytest.mark.parametrize("name", [*APIS, "url gemini"])
def test_inputs_and_results_reach_each_provider(provide, real, name):
    server, model = provide(name, Step(tool="photograph"), Step("Done."))
    inputs = {"given": {"type": "array", "items": "file"}}
    runtime = real(one_task(photograph, inputs=inputs, models={"default": model}))
    run = runtime.run(input={"given": [PNG, BILL]})
    assert (run.output, server.refusals) == ("Done.", [])
    told = [json.dumps(each) for each in server.requests]
    assert [each.count(SEEN) for each in told] == [1, 2]
    as_text = name in ("groq", "deepseek", "url gemini")
    assert told[1].count("INV-4471" if as_text else "JVBERi0xLjQ") == 2
    assert SEEN not in str(runtime.trace(run.id))


def test_a_model_that_refuses_a_pdf_gets_its_text_and_an_image_is_an_error(provide, real):
    server, model = provide("openrouter", Step("Done."))
    runtime = real(reader(models={"default": model}))
    server.faults = [(400, server.api.error("This model does not support file content types."))]
    assert runtime.run(input={"given": BILL}).output == "Done."
    assert "INV-4471" in json.dumps(server.requests[-1])
    server.faults = [(404, server.api.error("No endpoints found that support image input"))]
    run = runtime.run(input={"given": Binary(PNG, name="a.png")})
    assert run.reason.code == "unusable_file"
    assert all(word in run.reason.message for word in ("a.png", "support image input"))


def test_a_text_model_is_told_of_an_image_that_a_tool_returns(start):
    runtime = start(one_task(photograph, models=HOSTED), call("photograph"), "Done.")
    assert runtime.run().output == "Done."
    told = runtime.model.requests[-1]["messages"][-1]["content"]
    assert ("takes no images" in told, "INV-4471" in told) == (True, True)


def test_personal_data_in_a_file_is_hidden_or_the_file_is_not_sent(start):
    models = {"default": {"provider": "openai", "name": "m", "url": "http://127.0.0.1:9"}}
    runtime = start(reader(models=models, crew={"personal_data": True}), "Done.")
    assert runtime.run(input={"given": BILL}).output == "Done."
    told = runtime.model.requests[0]["messages"][1]["content"]
    assert ("INV-4471 for [email:" in told, "ann@" in told) == (True, False)
    assert "Personal data" in runtime.run(input={"given": PNG}).reason.message


def test_a_task_is_shown_only_its_own_files_and_may_quote_them(start):
    role = Role("Reader")
    tasks = [
        Task(
            name="a",
            agent=role,
            description="Read it.",
            inputs={"bill": "file"},
            grounded="figures",
        ),
        Task(name="b", agent=role, description="Say thanks."),
    ]
    runtime = start(project_of(*tasks), "It comes to $12.50.", "Thanks.")
    run = runtime.run(input={"bill": pdf("Total $12.50")})
    assert (run.status, len(run.unverified)) == ("completed", 1)
    assert ["Total" in json.dumps(each) for each in runtime.model.requests] == [True, False]


def test_a_later_turn_still_sees_the_image(start):
    inputs = {"message": "string", "photo": {"type": "image", "default": None}}
    runtime = start(one_task(description="{message} {photo}", inputs=inputs), "Seen.")
    about = {"user": "ann", "conversation": "c"}
    runtime.run(input={"photo": PNG}, message="Look.", **about)
    runtime.run(message="And now?", **about)
    assert [json.dumps(each).count(SEEN) for each in runtime.model.requests] == [1, 1]


def test_a_file_that_the_window_has_no_room_for_fails_the_run(start):
    runtime = start(reader(models={"default": MODELS["default"] | {"window": 2000}}), "Done.")
    run = runtime.run(input={"given": b"word " * 5000})
    assert (run.reason.code, runtime.model.requests) == ("context_overflow", [])


@pytest.mark.parametrize(
    ("kind", "given", "told"),
    [
        ("image", BILL, "no PNG"),
        ("file", b"", "empty"),
        ("file", "pyproject.toml", "pathlib.Path"),
        ("file", "data:;base64,@@", "base64"),
        ("file", Binary(PNG).description(), "data URL"),
        ("file", lambda: bytes(20_000_001), "20,000,000"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused_with_the_cause(start, kind, given, told):
    with pytest.raises(InvalidInput, match=told):
        start(reader(kind)).run(input={"given": given() if callable(given) else given})


def test_commands_and_batches_take_paths(tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    crew = reader("image").compiled.crew(None).info
    assert SEEN in from_pairs([f"given={tmp_path / 'a.png'}"], crew.inputs)["given"]
    (batch := tmp_path / "rows.csv").write_text("given\na.png\n")
    rows = RowReader(batch, crew, Submission())
    assert SEEN in rows.with_files(rows.read()[0].input)["given"]
    batch.write_text("given\n../a.png\n")
    with pytest.raises(InvalidInput, match="batch's folder"):
        RowReader(batch, crew, Submission()).read()


def test_a_large_file_travels_over_http(serve, tmp_path):
    (photo := tmp_path / "large.png").write_bytes(PNG + bytes(3_000_000))
    service = serve(reader("image"), lambda request: str(SEEN in json.dumps(request)))
    with service.client() as client:
        assert client.run(input={"given": photo}).output == "True"


def test_files_are_stored_once_archived_and_erased(start, tmp_path):
    runtime = start(one_task(photograph, inputs={"given": "image"}), call("photograph"), "Done.")
    first, second = (runtime.run(input={"given": PNG}, user="ann") for _ in range(2))
    thread = runtime._started()
    store, run, digest = thread.backend.store, thread.loop.call, Binary(PNG).sha256
    assert run(store.journal.snapshot(first.id)).fields["file_bytes"] == str(len(PNG + BILL))
    store.archive = store.files._archive = Archive(str(tmp_path))
    run(Auditor(store).archive(store.archive, time.time() + 1))
    third = runtime.run(input={"given": PNG}, user="ann")
    assert len(store.archive.run_ids()) == 2
    assert [run(store.files.get(each.id, digest)) for each in (first, second, third)] == [PNG] * 3
    run(erase_user(store, "default", "ann", thread.backend.stop))
    assert [run(store.files.get(each.id, digest)) for each in (first, second, third)] == [None] * 3
