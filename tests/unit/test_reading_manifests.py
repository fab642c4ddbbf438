import json

import pytest
import yaml

from tenantry.admin.preview import documents, manifests, schemas
from tenantry.model.errors import UsageError
from tests.support import manifests as m

OBJECTS = [m.argocd("gitops", ["shop"]), m.namespace_management("shop", "gitops")]
YAML = yaml.safe_dump_all(OBJECTS, sort_keys=False)
LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}
CONSENT = "apiVersion: tenantry.dev/v1alpha1\nkind: Consent\nmetadata: {name: c, namespace: shop}\nspec:\n"
NAMED = "  manager: {namespace: ops, name: search}\n"
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]\n" for n in range(30))


def read(data, namespace=None):
    return manifests.select(documents.parse("in.yaml", data.encode() if isinstance(data, str) else data), namespace)


FORMS = {
    "many documents": YAML,
    "CRLF": YAML.replace("\n", "\r\n"),
    "a BOM": YAML.encode("utf-8-sig"),
    "a BOM from cat": YAML.replace("---\n", "---\n\ufeff"),
    "UTF-16, as PowerShell redirects": YAML.encode("utf-16"),
    "comments and empty documents": f"# é\n---\n---\n# Source: x\n{YAML}...\n---\nnull\n",
    "a List": yaml.safe_dump(LIST),
    "an empty List beside them": f"{YAML}---\nkind: List\napiVersion: v1\nitems:\n",
    "JSON with tabs": json.dumps(LIST, indent="\t"),
    "a JSON array": json.dumps(OBJECTS),
    "JSON from jq": "\n".join(json.dumps(one, indent=2) for one in OBJECTS),
    "JSON with an emoji": json.dumps(LIST | {"note": "\U0001f600 \\ud83d"}),
    "a merge key": YAML.replace("kind: NamespaceManagement", "<<: {kind: NamespaceManagement}"),
    "the same object twice": f"{YAML}---\n{YAML}",
    "other kinds, however odd": f"{YAML}---\napiVersion: v1\nkind: ConfigMap\ndata: {{a: =, a: !Ref b}}\n",
    "another group's Manager": f"{YAML}---\napiVersion: example.com/v1\nkind: Manager\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_manifests_read_the_same_however_they_were_saved(form):
    assert {address: body["spec"] for address, body in read(FORMS[form]).bodies.items()} == {
        ("ArgoCD", "gitops", "argocd"): {"namespaceManagement": [{"name": "shop", "allowManagedBy": True}]},
        ("NamespaceManagement", "shop", "consent"): {"managedBy": "gitops"},
    }


ERRORS = [
    (YAML.replace("true", '"true"'), "9: spec.namespaceManagement.0.allowManagedBy of this ArgoCD must be true or"),
    (YAML.replace("managedBy", "managedby"), "17: spec.managedby of this NamespaceManagement is not a known field"),
    (YAML.replace("---\n", ""), '11: the key "kind" is repeated: put a line of ---'),
    (YAML + "  managedBy: other\n", '18: the key "managedBy" is repeated'),
    (YAML.replace("  namespace: shop\n", ""), "14: NamespaceManagement consent has no namespace"),
    (YAML.replace("namespace: shop", "namespace: ../x"), "15: metadata.namespace of this NamespaceManagement is not"),
    (YAML.replace("kind: ArgoCD", "kind: ArgoCd"), "1: write apiVersion: argoproj.io/v1beta1 and kind: ArgoCD"),
    (YAML.replace("Management\n", "Managment\n"), "11: write apiVersion: argoproj.io/v1beta1 and kind: NamespaceM"),
    (YAML.replace("kind: ArgoCD", "kind: ArgoCD."), '2: "ArgoCD." in "argoproj.io/v1beta1" cannot be a kind'),
    (YAML.replace("  name: argocd", "\tname: argocd"), "This line or the one before has a tab"),
    (YAML.replace("  name: argocd", "\xa0\xa0name: argocd"), "a no-break space (U+00A0)"),
    (YAML.replace("kind: ArgoCD", "kind:\xa0ArgoCD"), "This line or the one before has a no-break space"),
    (YAML.replace("kind: ArgoCD", "kind: ArgoCD\xa0"), r'2: "ArgoCD\xa0" in "argoproj.io/v1beta1" cannot be'),
    (CONSENT + NAMED + "\xa0\xa0ceiling: {}\n", "ceiling of this Consent holds a no-break space"),
    (CONSENT + NAMED + "ceiling: {}\n", "6: ceiling of this Consent is not a known field"),
    (
        YAML.replace("- name: shop", "- name: \u201cshop\u201d"),
        "8: spec.namespaceManagement.0.name of this ArgoCD holds a left double quotation mark",
    ),
    (
        YAML.replace("By: gitops", "By: gitops\u200b"),
        "17: spec.managedBy of this NamespaceManagement holds a zero width space",
    ),
    *(
        (
            (CONSENT + NAMED).replace("tenantry.dev/", group),
            "1: write apiVersion: tenantry.dev/v1alpha1 and kind: Consent",
        )
        for group in ("tenantry.io/", "tenentry.dev/", "consents.tenantry.dev/", "example.com/", "")
    ),
    (YAML.replace("argoproj.io", "argoproj.com"), "1: write apiVersion: argoproj.io/v1beta1 and kind: ArgoCD"),
    *(
        (f"{CONSENT}{NAMED}  expires: {time}\n", "and a zone, as in 2027-04-05T00:00:00Z")
        for time in ("2027-04-05", "2027-04-05 10:00:00Z", "2027-04-05T10:00Z", "2027-04-05T10:00:00+0100")
    ),
    (CONSENT + NAMED + "  expires: 1800000000\n", "as in 2027-03-01T00:00:00Z"),
    (CONSENT + NAMED + "  celing: {}\n", "6: spec.celing of this Consent is not a known field"),
    (CONSENT + NAMED + "  expires: 01/02/2027\n", "6: spec.expires of this Consent is not valid"),
    (CONSENT.replace("Consent", "Tenant"), '2: tenantry.dev has no kind "Tenant"'),
    (CONSENT + "  manager: !!python/name:os.getcwd x\n", "5: spec.manager of this Consent must be a mapping"),
    (CONSENT + "  manager: !!int x\n", "1: a value does not fit its tag"),
    (CONSENT + NAMED + "spec: {}\n", '6: the key "spec" is repeated'),
    (json.dumps(LIST, indent=1).replace("true", "1"), "16: spec.namespaceManagement.0.allowManagedBy"),
    (json.dumps(LIST, indent=1)[:-40], "this is not YAML or JSON"),
    ("\n\nError: chart not found\n", "3: this is not a Kubernetes object: it has no kind"),
    ("just words", "1: this is not a Kubernetes object"),
    (YAML.replace("namespace: shop", "namespace: café").encode("cp1252"), "15: metadata.namespace of this"),
    ("aaaa: 1\nb: \x1b", "2: this is not YAML or JSON: it holds a control character"),
    (BOMB, "aliases expand to more than 100000 values"),
    ("&a [*a]", "1: it is nested more than 100 deep"),
    ("[" * 500, "1: it is nested more than 100 deep"),
    ('{"a":' * 100_000, "1: it is nested more than 100 deep"),
]


@pytest.mark.parametrize(("data", "message"), ERRORS, ids=[message for _, message in ERRORS])
def test_a_bad_manifest_is_refused_with_its_file_and_line(data, message):
    with pytest.raises(UsageError, match=r"^in\.yaml:\d+: ") as raised:
        read(data)
    assert (f"in.yaml:{message}" if message[0].isdigit() else message) in str(raised.value)


@pytest.mark.parametrize("password", ['"hunter2', "*hunter2"])
def test_an_error_does_not_quote_a_secret(password):
    with pytest.raises(UsageError) as raised:
        read(f"apiVersion: v1\nkind: Secret\nstringData:\n  password: {password}\n")
    assert "hunter2" not in str(raised.value)


def test_an_unquoted_time_stays_text_and_the_namespace_can_come_from_outside():
    text = (CONSENT + NAMED + "  expires: 2027-03-01T00:00:00Z\n").replace(", namespace: shop", "")
    assert read(text, "other").bodies["Consent", "other", "c"]["spec"]["expires"] == "2027-03-01T00:00:00Z"


def test_a_folder_is_read_to_its_depth_and_what_is_passed_over_is_named(tmp_path):
    for folder in ("deep", ".git", ".old"):
        (tmp_path / folder).mkdir()
    (tmp_path / "link").symlink_to("deep")
    (tmp_path / ".a.yml").write_text(yaml.safe_dump(OBJECTS[0]))
    (tmp_path / "deep" / "b.JSON").write_text(json.dumps(OBJECTS[1]))
    for other in ("README.md", ".sops.yaml", "c.jsonnet"):
        (tmp_path / other).write_text("rules: [a.yml]")
    found = manifests.load([str(tmp_path)], None)
    assert len(found.bodies) == 2
    (skipped,) = found.unchecked
    assert skipped.replace(f"{tmp_path}/", "") == "the files that were not read: .old, .sops.yaml, c.jsonnet, link"


def test_a_missing_file_a_broken_link_and_an_oversized_file_are_named(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "link.yaml").symlink_to("gone")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**32)
    for name, message in (("none", "No such file"), ("folder", "No such file"), ("huge", "larger than 16 MiB")):
        with pytest.raises(UsageError, match=f"{name}.* {message}"):
            manifests.load([str(tmp_path / name)], None)


def test_of_two_objects_with_one_name_the_later_counts_and_the_earlier_is_named():
    found = read(f"{YAML}---\n{YAML.replace('true', 'false')}")
    assert found.bodies["ArgoCD", "gitops", "argocd"]["spec"]["namespaceManagement"][0]["allowManagedBy"] is False
    assert found.unchecked == ("an earlier ArgoCD argocd, which the one at in.yaml:19 replaces",)


def test_applying_keeps_what_someone_else_added_and_drops_what_the_last_apply_had():
    last = {"spec": {"namespaces": {"allow": ["a"]}, "label": "old"}}
    live = {
        "metadata": {
            "name": "m",
            "annotations": {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(last)},
        },
        "spec": {"namespaces": {"allow": ["a"], "deny": ["b"]}, "label": "old"},
    }
    new = {"metadata": {"name": "m"}, "spec": {"namespaces": {"allow": ["*"]}}}
    assert manifests.applied(live, new, "now")["spec"] == {"namespaces": {"allow": ["*"], "deny": ["b"]}}
    assert manifests.applied(live | {"metadata": {"name": "m"}}, new, "now")["spec"] == new["spec"]


def test_every_keyword_and_rule_of_the_crds_is_checked():
    def within(schema):
        inner = [*schema.get("properties", {}).values(), schema.get("items"), schema.get("additionalProperties")]
        return [schema, *(found for one in inner if one for found in within(one))]

    every = [schema for fields in schemas.known().values() for top in fields.values() for schema in within(top)]
    checked = {
        *("type", "description", "properties", "required", "additionalProperties", "items", "enum", "pattern"),
        *("format", "minLength", "maxLength", "maxItems", "maxProperties", "x-kubernetes-validations", schemas.OPEN),
    }
    assert {keyword for schema in every for keyword in schema} <= checked
    assert {schema.get("format") for schema in every} == {None, "date-time"}
    rules = {rule["rule"] for schema in every for rule in schema.get("x-kubernetes-validations", ())}
    assert rules == schemas.RULES.keys(), "write each CEL rule in Python too, in admin/preview/schemas.py"
