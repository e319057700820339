"""Checks an op against the family that its `template` names."""

from dataclasses import replace

from opforge_codegen.dtypes import GROUPS
from opforge_codegen.families import FAMILIES, Family, Role
from opforge_codegen.model import Element, Op, Packing, Parameter
from opforge_codegen.spec.context import OpContext
from opforge_codegen.spec.problems import unknown


def build(context: OpContext, draft: Op) -> list[Op]:
    entry, node = context.entry, context.node
    context.forbid("an 'elementwise' op", "align", "reduce")
    context.forbid("an op with its own template", "shapes")
    name = entry.template or ""
    family = FAMILIES[name]
    for position, option in enumerate(entry.options):
        if option not in (known := dict(family.options)):
            context.report(node["options"][position], unknown("option", option, known))
    if entry.promote == "exact" or (entry.promote and not family.promotes):
        context.report(node["promote"], f"the {name} family has no 'promote: {entry.promote}'")
    data = Element(next(iter(entry.dtypes), "T"))
    signature = draft.signature
    if signature.packing not in family.packings or signature.results != (data,):
        forms = " or ".join(packing.value.format(data) for packing in family.packings)
        context.at_result(f"the {name} family returns {forms}")
    roles = _roles(context, family, draft)
    for role, parameter in roles.items():
        _check_role(context, draft, family.roles[role], parameter, data)
    if entry.options and "start" in roles and "height" not in roles:
        context.report(
            node["options"], "a shard's indices count from the end only with the role 'height'"
        )
    if signature.packing is Packing.SPARSE and "rows" not in roles:
        context.at_result("a sparse result needs the role 'rows'")
    group = "floating" if "mode" in roles else family.group
    if extra := [d.name for d in draft.variables.get(data.name, ()) if d not in GROUPS[group]]:
        context.report(node["dtypes"], f"bags take {group} dtypes, not {', '.join(extra)}")
    if extra := [backend.name for backend in draft.backends if backend.name in family.lacks]:
        cause = f"the {name} family does not run on {', '.join(extra)}"
        context.report(node["template"], f"{cause}; give the op its own 'backends'")
    return [
        replace(
            draft,
            family=name,
            roles={role: parameter.name for role, parameter in roles.items()},
            options=(
                *entry.options,
                *(["promote"] if entry.promote else []),
                *(["sparse"] if signature.packing is Packing.SPARSE else []),
            ),
            has_out=signature.packing is Packing.ARRAY and not family.views,
        )
    ]


def _roles(context: OpContext, family: Family, op: Op) -> dict[str, Parameter]:
    """Who plays each role: the parameter that `roles` names, else the one of the role's name."""
    node, named = context.node["roles"], context.entry.roles
    parameters = {parameter.name: parameter for parameter in op.signature.parameters}
    idle = dict(parameters)
    roles = {}
    sound = True
    for role, name in named.items():
        if role not in family.roles:
            context.report(node.key(role), unknown("role", role, family.roles))
        elif name not in parameters:
            context.report(node[role], unknown("parameter", name, parameters))
        elif name not in idle:
            context.report(node[role], f"{name!r} already plays a role")
        else:
            roles[role] = idle.pop(name)
        sound &= role in roles
    if not sound:
        return roles
    for name, parameter in idle.items():
        if name in family.roles and name not in roles:
            roles[name] = parameter
        else:
            free = ", ".join(role for role in family.roles if role not in roles)
            context.at_parameter(name, f"{name!r} plays no role; in 'roles', give it one of {free}")
    where = context.node["template"]
    for role, rules in family.roles.items():
        if rules.required and role not in roles:
            context.report(where, f"no parameter plays the role {role!r}: {rules.doc}")
        if role in roles:
            for other in set(rules.needs) - roles.keys():
                context.report(where, f"the role {role!r} needs the role {other!r}")
            for other in roles.keys() & rules.excludes:
                context.report(where, f"the roles {role!r} and {other!r} do not go together")
    if family.one_of and len(roles.keys() & family.one_of) != 1:
        context.report(where, f"exactly one of the roles {', '.join(family.one_of)} is needed")
    return roles


def _check_role(
    context: OpContext, op: Op, role: Role, parameter: Parameter, data: Element
) -> None:
    wanted = Parameter(parameter.name, role.form, choices=role.choices)
    suits = parameter.form is role.form and set(parameter.choices) <= set(role.choices)
    if role.group:
        wanted = replace(wanted, element=Element(role.group))
        own = [p for p in op.signature.typed if p.variable == parameter.variable] == [parameter]
        suits = (
            suits and own and set(op.variables[parameter.variable or ""]) <= set(GROUPS[role.group])
        )
    elif "T" in role.form.value:
        wanted = replace(wanted, element=data)
        suits = suits and parameter.element == data
    if not suits or (parameter.optional and not role.nullable):
        cause = f"for its role, {parameter.name!r} needs the type {wanted.annotation!r}"
        context.at_parameter(parameter.name, cause)
    elif role.keyword_only and not parameter.keyword_only:
        context.at_parameter(parameter.name, f"for its role, {parameter.name!r} must follow '*'")
