from tests.model.manual import PAGE, brought_up_to_date


def test_the_diagram_and_the_table_in_the_manual_are_what_the_code_does():
    page = PAGE.read_text()
    assert page == brought_up_to_date(page), "run: python -m tests.model.manual"
