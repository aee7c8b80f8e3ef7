"""Import reads files as people have them, and as kubectl does."""

import json

import pytest
import yaml

from rayinfra import DeclarationError
from rayinfra_kuberay import import_files, import_text
from rayinfra_kuberay.parsing import MOST_BYTES, parse
from tests.importing.samples import MANIFESTS, cluster, config_map, imported, job, stack_of

TEXT = (MANIFESTS / "platform.yaml").read_text("utf-8")
BODIES = list(yaml.safe_load_all(TEXT))
LIST = {"apiVersion": "v1", "kind": "List", "items": BODIES}
FORMS = {
    "crlf": TEXT.replace("\n", "\r\n"),
    "bom": TEXT.encode("utf-8-sig"),
    "joined files with boms": TEXT.replace("---\n", "---\n\ufeff"),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16 without a bom": TEXT.encode("utf-16-le"),
    "empty documents": f"---\n# nothing\n---\n{TEXT}---\n...\n",
    "v1alpha1": TEXT.replace("ray.io/v1", "ray.io/v1alpha1"),
    "nulls": TEXT.replace("    serviceType:", "    headService:\n    labels: ~\n    serviceType:"),
    "merge key": TEXT.replace("limits: *size", "limits: {<<: *size}"),
    "list": yaml.safe_dump(LIST, sort_keys=False),
    "json list with tabs": json.dumps(LIST, indent="\t"),
    "json array": json.dumps(BODIES),
    "json stream": "\n".join(map(json.dumps, BODIES)),
    "twice": f"{TEXT}---\n{TEXT}",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_file(form):
    assert import_text(FORMS[form]).text == import_text(TEXT).text


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("y", True), ("No", False), ("yEs", "yEs"), ("'on'", "on"), ("~", None), ("", None)],
        *[("0755", 493), ("0o17", 15), ("0x1F", 31), ("09", 9), ("1_000", 1000), ("1e3", 1000)],
        *[("2.0", 2), ("2.50", 2.5), ("1:30", "1:30"), ("2024-01-02", "2024-01-02"), ("=", "=")],
        *[("!!str 5", "5"), ("!!python/name:os.system x", "x"), ("{1: a}", {"1": "a"})],
        ("{on: a}", {"true": "a"}),
        ("{a: 1, <<: [{a: 2, b: 2}, {a: 3, b: 3, c: 3}], c: 4}", {"a": 2, "b": 2, "c": 4}),
    ],
)
def test_values_are_read_as_kubectl_reads_them(text, value):
    assert repr(parse(f"key: {text}")[0][0]["key"]) == repr(value)


def test_the_last_duplicate_key_counts_and_is_noted():
    result = import_text(TEXT.replace("    team: data\n", "    team: data\n    team: web\n"))
    assert stack_of(result).resources[-1].labels == {"team": "web"}
    assert "line 24: the key 'team' is there twice" in result.notes[0]


def test_what_the_server_added_is_left_out_and_the_cluster_is_adopted():
    added = {
        "uid": "1",
        "resourceVersion": "7",
        "managedFields": [{"manager": "kubectl"}],
        "finalizers": ["ray.io/gcs-ft-redis-cleanup-finalizer"],
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"},
    }
    owner = {"kind": "RayJob", "name": "train", "controller": True}
    child = cluster({"name": "child", "ownerReferences": [owner]})
    result = imported({**cluster(added), "status": {"state": "ready"}}, child)
    (found,) = stack_of(result).resources
    assert found.adopt and not found.annotations
    assert result.notes == ("RayCluster child is left out: RayJob train controls it.",)


def test_generated_names_become_distinct_fixed_ones():
    unnamed = job({"name": None, "generateName": "nightly-"})
    names = [each.name for each in stack_of(imported(unnamed, unnamed)).resources]
    assert names == ["nightly", "nightly-2"]


def test_a_variable_that_something_else_expands_is_kept():
    script = {"command": ["sh", "-c", "echo ${HOME} {{x}}"]}
    assert not imported(cluster(container=script), config_map({"name": "${X}"})).notes
    (note,) = imported(cluster(container={"env": [{"name": "A", "value": "${HOST}"}]})).notes
    assert "env[0].value looks like an unexpanded" in note


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99))
REFUSED = {
    "variable in an image": (TEXT.replace("busybox:1.36", "box:${TAG}"), "image has the unexp"),
    "variable for a number": (TEXT.replace("maxReplicas: 4", "maxReplicas: $MAX"), "${MAX}"),
    "variable in braces": (TEXT.replace("pool: gpu", "pool: ${POOL}"), "variable ${POOL}"),
    "helm value": (TEXT.replace("name: analytics", "name: {{ .Release.Name }}"), "line 21 is part"),
    "helm in quotes": (TEXT.replace("Zoë", '"{{ .Values.owner }}"'), "helm template"),
    "helm block": ("{{- if .Values.on }}\n" + TEXT, "helm template"),
    "helm values": ("image:\n  tag: latest\n", "document 1 is not a Kubernetes object"),
    "kustomization": ("kind: Kustomization\n", "kubectl kustomize"),
    "tab": ("a:\n\tb: 1\n", "line 2 is indented with a tab"),
    "fence": (f"```yaml\n{TEXT}```\n", "line 1 is a Markdown fence"),
    "non-breaking space": (TEXT.replace("kind: ", "kind:\xa0"), "line 3 has a non-breaking"),
    "misspelt kind": (TEXT.replace("RayCluster", "Raycluster"), "must be spelt RayCluster"),
    "latin-1": (TEXT.encode("latin-1"), "line 25 is not UTF-8"),
    "binary": (b"a: \x01\x02\x03", "control characters"),
    "empty": ("# nothing\n", "nothing to import"),
    "infinite": ("a: .inf", "not finite"),
    "recursive": ("a: &a [*a]", "no finished anchor"),
    "large": (b"#" * (MOST_BYTES + 1), "limit of 8 MiB"),
    "alias bomb": (BOMB, "limit of 250,000 values"),
    "text bomb": (f"a: &a {'x' * 2**20}\nb: [{'*a, ' * 20}]", "8 MiB"),
    "deep yaml": ("a: " + "[" * 100_000, "64 levels"),
    "deep json": ("[" * 100_000, "64 levels"),
    "deep by aliases": (CHAIN, "64 levels"),
}


@pytest.mark.timeout(20)
@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_the_file_and_the_cause(case, tmp_path):
    content, cause = REFUSED[case]
    file = tmp_path / "ray.yaml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(DeclarationError) as refusal:
        import_files(file)
    assert str(refusal.value).startswith(f"{file}: ") and cause in str(refusal.value)


@pytest.mark.parametrize(
    "entry",
    [
        "data: {key: hunter2!}",
        "data: {key: x$hunter2}",
        'stringData: {key: "hunter2}',
        "stringData: {key: *hunter2}",
        "stringData: {key: [hunter2]}",
        "stringData: {key: 2222222}",
        "stringData: x$hunter2",
        "stringData: {key: a$hunter2${X}}",
    ],
)
def test_a_refusal_quotes_no_secret(entry):
    with pytest.raises(DeclarationError) as refusal:
        import_text(f"apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\n{entry}\n")
    assert "hunter2" not in str(refusal.value) and "2222222" not in str(refusal.value)
