"""RBAC, as far as who may do what. It does not check that a writer holds the rights that it hands out."""

MASTERS = "system:masters"


def review(objects, user, groups, verb, group, resource, namespace=None, name=None):
    """The status of a SubjectAccessReview. `resource` is `plural[/subresource]`."""
    if MASTERS in groups:
        return {"allowed": True}
    missing = []
    local = objects.list("rolebindings", namespace) if namespace else []
    for binding in (*objects.list("clusterrolebindings"), *local):
        subject = next((one for one in binding.get("subjects", ()) if _is(one, user, groups)), None)
        if subject is None:
            continue
        kind, role_name = binding["roleRef"]["kind"], binding["roleRef"]["name"]
        role = objects.find(f"{kind.lower()}s", namespace if kind == "Role" else None, role_name)
        if role is None:
            missing.append(f'{kind.lower()}.rbac.authorization.k8s.io "{role_name}" not found')
        elif any(_allows(rule, verb, group, resource, name) for rule in role["rules"] or ()):
            by, to = f'{binding["kind"]} "{_title(binding["metadata"])}"', f'{subject["kind"]} "{_title(subject)}"'
            return {"allowed": True, "reason": f'RBAC: allowed by {by} of {kind} "{role_name}" to {to}'}
    if len(missing) > 1:
        missing = [f"[{', '.join(missing)}]"]
    return {"allowed": False} | ({"reason": f"RBAC: {missing[0]}"} if missing else {})


def identity(account):
    """The user and groups of the ServiceAccount `namespace/name`."""
    home, name = account.split("/")
    groups = ["system:serviceaccounts", f"system:serviceaccounts:{home}", "system:authenticated"]
    return f"system:serviceaccount:{home}:{name}", groups


def _title(named):
    return f"{named['name']}/{named['namespace']}" if named.get("namespace") else named["name"]


def _is(subject, user, groups):
    if subject["kind"] == "ServiceAccount":
        return user == f"system:serviceaccount:{subject['namespace']}:{subject['name']}"
    return subject["name"] in (groups if subject["kind"] == "Group" else [user])


def _allows(rule, verb, group, resource, name):
    asked = (("verbs", verb), ("apiGroups", group), ("resources", resource))
    matches = all("*" in rule.get(field, ()) or value in rule.get(field, ()) for field, value in asked)
    return matches and (not rule.get("resourceNames") or name in rule["resourceNames"])
