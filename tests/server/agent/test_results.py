from server.agent.results import agent_folder, load_result, save_result
from tools.shell.output import store


def test_results_share_files_and_fall_under_the_limits_on_saved_output(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "KEPT_FILES", 2)
    references = [save_result(tmp_path, "ann", f"{number}\n{'é' * 15_000}", "notice") for number in range(150)]
    assert len(list((agent_folder(tmp_path, "ann") / "output").iterdir())) == 2
    assert load_result(tmp_path, "ann", references[0]) is None
    assert load_result(tmp_path, "ann", references[-30]) == (f"120\n{'é' * 15_000}", "notice")
    assert load_result(tmp_path, "bob", references[-1]) is None
    assert load_result(tmp_path, "bob", f"../../{agent_folder(tmp_path, 'ann').name}/output/{references[-1]}") is None


def test_a_torn_line_spoils_no_other(tmp_path):
    torn = save_result(tmp_path, "ann", "first")
    (file,) = (agent_folder(tmp_path, "ann") / "output").iterdir()
    file.write_bytes(file.read_bytes()[:-8])
    whole = save_result(tmp_path, "ann", "second")
    assert [load_result(tmp_path, "ann", one) for one in (torn, whole)] == [None, ("second", "")]
