import pytest

from volgrow.diagnosis.operator_facts import Owner, all_operators, known_operator


@pytest.mark.parametrize("facts", all_operators(), ids=lambda facts: facts.repository)
def test_each_mark_of_an_operator_finds_it_and_no_other(facts):
    found = [
        known_operator([Owner(group, kind, "a")], {}, None) for group in facts.kinds for kind in facts.kinds[group]
    ]
    found += [known_operator([], marks | {"app": "db"}, None) for marks in facts.labels]
    assert found and all(each.facts is facts for each in found)


def test_half_of_a_mark_finds_none():
    assert known_operator([Owner("db.example.com", "Cluster", "a")], {"application": "spilo"}, None) is None
    assert known_operator([], {"application": "shop", "cluster-name": "eu"}, None) is None
