from rayinfra_local.specs import references_in


def test_a_service_and_the_cluster_made_for_it_refer_to_the_same():
    cluster = {"head": {"volumes": ["data"]}, "groups": []}
    service = {"cluster": cluster, "release": {}}
    made = {**cluster, "release": {}, "ports": {}}
    assert [name for _, name in references_in(made)] == ["data"]
    assert list(references_in(made)) == list(references_in(service))
