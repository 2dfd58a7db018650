import gzip
import json
import subprocess

import pytest
import yaml

from headrace.core.base.errors import InputError
from headrace.tools.manifests import load_manifests, parse_manifests, sources
from headrace.tools.manifests.yaml_reader import parse_yaml
from headrace.tools.manifests.yaml_writer import dump_yaml
from tests.providers.aws.builders import class_manifest
from tests.tools.manifests.builders import edited, manifest, pod_spec, pool, text_of, workload

OBJECTS = [class_manifest(), pool(), workload(replicas=2)]
TEXT = "# Größe\n" + text_of(*OBJECTS)
LISTING = {"apiVersion": "v1", "items": OBJECTS, "kind": "List"}
HELM = "".join(f"---\n# Source: chart/templates/x.yaml\n{text_of(each)}---\n# nothing\n" for each in OBJECTS)

SAVED_AS = {
    "bom": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-no-bom": TEXT.encode("utf-16-le"),
    "utf-16-be": ("\ufeff" + TEXT).encode("utf-16-be"),
    "utf-16-be-no-bom": TEXT.encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "utf-32-no-bom": TEXT.encode("utf-32-le"),
    "utf-32-be": ("\ufeff" + TEXT).encode("utf-32-be"),
    "utf-32-be-no-bom": TEXT.encode("utf-32-be"),
    "joined-with-boms": b"---\n".join(text_of(each).encode("utf-8-sig") for each in OBJECTS),
    "gzip": gzip.compress(TEXT.encode()),
    "gzip-utf-16-json": gzip.compress(json.dumps(LISTING).encode("utf-16")),
    "helm": HELM.encode(),
    "list": text_of(LISTING).encode(),
    "nested-list": text_of({"kind": "List", "items": [LISTING]}).encode(),
    "json-list": json.dumps(LISTING, indent="\t").encode(),
    "json-array": json.dumps(OBJECTS).encode(),
    "json-lines": "\n".join(map(json.dumps, OBJECTS)).encode(),
    "json-documents": "\n---\n".join(map(json.dumps, OBJECTS)).encode(),
    "whole-floats": TEXT.replace("replicas: 2", "replicas: 2.0").encode(),
    "nulls": TEXT.replace("metadata:\n  name:", "status:\nmetadata:\n  labels: null\n  name:").encode(),
}


def error_for(tmp_path, data):
    (tmp_path / "in.yaml").write_bytes(data if isinstance(data, bytes) else data.encode())
    with pytest.raises(InputError) as raised:
        load_manifests([tmp_path / "in.yaml"])
    assert raised.value.file == str(tmp_path / "in.yaml")
    return raised.value


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("form", SAVED_AS)
def test_every_saved_form_reads_the_same(tmp_path, monkeypatch, form, mapped):
    if mapped and form != "joined-with-boms":
        monkeypatch.setattr(sources, "_IN_MEMORY_BYTES", 100)
    (tmp_path / "in").write_bytes(SAVED_AS[form])
    manifests = load_manifests([tmp_path / "in"])
    assert (manifests.objects, manifests.warnings) == (parse_manifests(TEXT).objects, [])


def test_a_folder_is_read_in_name_order_and_the_last_version_counts(tmp_path):
    (tmp_path / "b").mkdir()
    (tmp_path / "a.yaml").write_text(TEXT)
    (tmp_path / "b" / "more.JSON.gz").write_bytes(gzip.compress(json.dumps(workload(replicas=5)).encode()))
    (tmp_path / "README.md").write_text("not: [yaml")
    manifests = load_manifests([tmp_path, tmp_path / "a.yaml"])
    assert sum(each.kind_name == "Pod" for each in manifests.objects) == 5
    assert ["replaces the earlier one" in warning for warning in manifests.warnings] == [True]


def test_kinds_that_do_not_matter_are_skipped():
    others = [
        manifest("v1", "Secret", "password", data={"a": "b"}),
        manifest("serving.knative.dev/v1", "Service", "hello", spec={"selector": 1}),
        manifest("hypershift.openshift.io/v1beta1", "NodePool", "theirs"),
        {"replicaCount": 1},
    ]
    assert parse_manifests(text_of(*others, *OBJECTS)).objects == parse_manifests(TEXT).objects


@pytest.mark.parametrize("write", [text_of, json.dumps])
def test_a_typed_list_gives_its_items_their_kind(write):
    listing = {"apiVersion": "v1", "items": [{"metadata": {"name": "a"}, "spec": pod_spec()}], "kind": "PodList"}
    assert [each.title for each in parse_manifests(write(listing)).documents] == ["Pod default/a"]


def test_anchors_and_merges():
    text = "base: &base {cpu: 1, memory: &size 1Gi}\nmore: {<<: [*base, {gpu: 1, memory: 0}], cpu: 2}\nsize: *size\n"
    assert parse_yaml(text, "x")[0] == yaml.safe_load(text)


def test_the_first_part_of_a_merge_counts_and_the_last_merge():
    parts = [f"{{k{n}: {n}, all: {n}}}" for n in range(30_000)]
    for text in (f"<<: [{','.join(parts)}]", "".join(f"<<: {part}\n" for part in reversed(parts))):
        (merged,) = parse_yaml(text, "x")
        assert (len(merged), merged["all"]) == (30_001, 0)


def test_linked_subfolders_are_read_once_and_a_broken_link_is_named(tmp_path):
    top, linked = tmp_path / "top", tmp_path / "elsewhere"
    for folder, objects in ((top, OBJECTS[:2]), (linked, OBJECTS[2:])):
        folder.mkdir()
        (folder / "objects.yaml").write_text(text_of(*objects))
    for link, target in ((top / "apps", linked), (top / "again", linked), (linked / "back", top)):
        link.symlink_to(target)
    manifests = load_manifests([top])
    assert (len(manifests.documents), manifests.warnings) == (3, [])
    (top / "moved").symlink_to(tmp_path / "absent")
    with pytest.raises(InputError, match="moved: is a link that leads nowhere"):
        load_manifests([top])


SCALARS = (
    "y Y n N yEs off 1234e56 1e3 1E+3 1e999 0X1F 0x_1F -0x1F 0b11 0O17 017 08 09.5 099720109477 1__0 _1 1_ +1 1_0.5 .5"
    " ._5 .5_0 .5__0 1. . 1e 0x 0x1p3 0x1FFFFFFFFFFFFFFFF 2026-01-01 1:30 = 500m"
)


def read_by_kubectl(services_bin, text):
    header = "apiVersion: example.com/v1\nkind: Sample\nmetadata: {name: a}\n"
    command = [services_bin / "kubectl", "label", "--local", "-f", "-", "a=b", "-o", "json"]
    return json.loads(subprocess.check_output(command, input=header + text, text=True))["spec"]


def test_scalars_keys_and_merges_resolve_as_in_kubectl(services_bin):
    text = "spec:\n" + "".join(f"- {each}\n" for each in (*SCALARS.split(), "'1'", "!!str 2", "~"))
    text += "- {y: 1, off: 2, 010: 3, 1.10: 4, '<<': 5}\n- {a: 1, <<: {a: 2, b: 2}, <<: [{b: 3}, {b: 4, c: 4}], c: 5}\n"
    assert parse_yaml(text, "x")[0]["spec"] == read_by_kubectl(services_bin, text)


def test_kubectl_reads_written_text_back_as_text(services_bin):
    texts = {each: each for each in (*SCALARS.split(), "${ID}", ".inf", "<<", "")}
    assert read_by_kubectl(services_bin, dump_yaml([{"spec": texts}]).removeprefix("---\n")) == texts


@pytest.mark.parametrize("write", [text_of, lambda listing: json.dumps(listing, indent=2)])
def test_an_error_inside_a_list_has_its_line(tmp_path, write):
    text = write({"items": [class_manifest(), edited(pool(), {"spec.limits.memory": "64GB"})], "kind": "List"})
    error = error_for(tmp_path, text.encode("utf-16"))
    assert (error.field, "64GB" in text.splitlines()[error.line - 1]) == ("spec.limits.memory", True)


@pytest.mark.parametrize(
    ("data", "line", "words"),
    [
        ("a: 1\n\tb: 2\n", 2, "spaces"),
        ("kind: Pod\nmetadata:\n  name: {{ .Release.Name }}\n", 3, "helm template"),
        ("a: [${ZONE}]\n", 1, "envsubst"),
        ("kind: Pod\napiVersion: v1\nkind: Node\n", 3, "---"),
        ("a:\N{NO-BREAK SPACE}1\nb: 2\n", 2, "non-breaking"),
        ("a: *nowhere\n", 1, "no anchor"),
        ("a: &a [*a]\n", 1, "no anchor"),
        ('{"kind": "Pod",\n "metadata": {"name": "a"\n', 3, "not valid YAML or JSON"),
        (b"a: 1\n\x00\x01", 2, "not text"),
        ("", None, "no Kubernetes objects"),
        ("name,price\nm5.large,1\n", None, "no Kubernetes objects"),
        (gzip.compress(TEXT.encode())[:-20], None, "cut short"),
        (b"\xff\xfea", 1, "UTF-8"),
        ("# Größe\na: 1\n".encode() + b"b: caf\xe9\n", 3, "the byte 0xE9 is not UTF-8"),
        ("a: 1\nb: .inf\n", 2, "quotes"),
        (text_of(manifest("resource.k8s.io/v1beta1", "ResourceClaim", "gpu")), 1, 'v1beta1" has other fields'),
    ],
    ids=range(16),
)
def test_a_broken_file_says_where_and_why(tmp_path, data, line, words):
    error = error_for(tmp_path, data)
    assert (error.line, words in str(error)) == (line, True)


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"absent\.yaml: cannot be read"):
        load_manifests([tmp_path / "absent.yaml"])


def test_a_repeated_key_is_a_warning():
    (warning,) = parse_manifests("kind: Node\napiVersion: v1\nmetadata:\n  name: a\n  name: b\n", "x").warnings
    assert warning.startswith("x:5: name: appears twice")


def _doubling(levels):
    return "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(levels))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (_doubling(60), "aliases expand"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a,' * 10_000}]", "aliases expand"),
        ("a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)), "nest deeper"),
        (f"#{'x' * 1_000_000}\na: &a [{'{},' * 1000}]\nb: [{'*a,' * 20_000}]", "aliases expand"),
        (gzip.compress(f"#{'x' * 9_000_000}\na: &a {'x' * 100_000}\nb: [{'*a,' * 8000}]".encode()), "Unpack it"),
        ("[" * 100_000, "nesting"),
        ('{"a":' * 100_000 + "1" + "}" * 100_000, "nesting"),
        ('{"kind":"Pod","a":' + "[" * 200 + "]" * 200 + "}", "nesting"),
        (gzip.compress(b" " * (40 << 20)), "unpacks to over"),
        (text_of(workload(replicas=2_000_000_000)), "limit of 1,000,000 pods"),
    ],
    ids=range(10),
)
def test_input_past_a_limit_is_refused(tmp_path, data, words):
    assert words in str(error_for(tmp_path, data))


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "large.yaml", "wb") as file:
        file.truncate(sources.MAX_BYTES + 1)
    with pytest.raises(InputError, match="4 GiB"):
        load_manifests([tmp_path / "large.yaml"])


def test_a_name_cannot_send_the_terminal_a_command(tmp_path):
    assert "\x1b" not in str(error_for(tmp_path, text_of(pool("a\x1b[2J"))))
