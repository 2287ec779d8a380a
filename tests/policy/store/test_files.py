from dimos_policy.store.files import write_files


def test_links_under_the_name_of_a_file_or_its_draft_are_replaced_and_never_followed(tmp_path):
    (outside := tmp_path / "outside").write_text("mine")
    (run := tmp_path / "run").mkdir()
    for name in ("report.html", ".report.html.draft"):
        (run / name).symlink_to(outside)
    write_files(run, {"report.html": b"page"})
    assert outside.read_text() == "mine"
    assert [(each.name, each.read_text()) for each in run.iterdir()] == [("report.html", "page")]
