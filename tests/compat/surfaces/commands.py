"""The commands, their flags and arguments, and the words that those take."""

import click
from click.testing import CliRunner

from hamipy.cli import cli
from hamipy.probe import list_checks
from tests.support.commands import hamipy, host

NUMBERS = (0, 1, 10, 1000, 10**6, 10**8)
# Click does not declare these choices, so each one is tried.
FIELDS = {
    "--query-gpu": "timestamp driver_version count index name gpu_name uuid gpu_uuid pci.bus_id"
    " gpu_bus_id memory.total memory.reserved memory.used memory.free utilization.gpu"
    " utilization.memory temperature.gpu",
    "--query-compute-apps": "timestamp gpu_name gpu_bus_id gpu_uuid pid process_name name"
    " used_gpu_memory used_memory",
}
TYPES = (
    "node nodes no queue queues q job jobs vcjob vcjobs vj podgroup podgroups pg pod pods po event"
    " events ev resourceclaim resourceclaims resourceclaimtemplate resourceclaimtemplates"
    " priorityclass priorityclasses pc"
)
OUTPUTS = "wide json yaml name jsonpath={.kind}"


def _values(parameter):
    kind = parameter.type
    if isinstance(kind, click.Choice):
        return [f"accepts {choice}" for choice in kind.choices]
    if isinstance(kind, click.IntRange):
        least = -float("inf") if kind.min is None else kind.min
        most = float("inf") if kind.max is None else kind.max
        return ["takes an integer", *(f"accepts {n}" for n in NUMBERS if least <= n <= most)]
    name = "path" if isinstance(kind, click.Path) else kind.name
    return [{"integer": "takes an integer", "path": "takes a path"}.get(name, f"takes {name}")]


def _option(option):
    if option.is_flag:
        return ["is a switch"]
    declared = option.to_info_dict()
    facts = _values(option) + ["may be repeated"] * option.multiple
    if isinstance(declared["flag_value"], int) and declared["flag_value"] is not True:
        facts.append(f"means {declared['flag_value']} alone")
    if declared["default"] not in (None, "", ()):
        facts.append(f"defaults to {declared['default']}")
    return facts + [f"reads {option.envvar}"] * bool(option.envvar)


def describe_command(name, command):
    context, found = click.Context(command, **command.context_settings), {name: []}
    parameters = command.get_params(context)
    for option in (p for p in parameters if isinstance(p, click.Option)):
        found[name] += [f"needs {option.opts[0]}"] * option.required
        found |= {f"{name} {flag}": _option(option) for flag in option.opts + option.secondary_opts}
    for place, argument in enumerate((p for p in parameters if isinstance(p, click.Argument)), 1):
        found[name] += [f"needs argument {place}"] * argument.required
        many = ["takes many words"] * (argument.nargs < 0)
        found[f"{name} argument {place}"] = _values(argument) + many
    if isinstance(command, click.Group):
        for word in command.list_commands(context):
            found |= describe_command(f"{name} {word}", command.get_command(context, word))
    return found


def _accepted(lab, prefix, words):
    runner = CliRunner(env={"HAMIPY_HOME": str(lab.folder / "home")})
    works = (word for word in words.split() if not runner.invoke(cli, [*prefix, word]).exit_code)
    return [f"accepts {word}" for word in works]


def describe(lab):
    found = describe_command("hamipy", cli)
    for flag, names in FIELDS.items():
        query = f"{flag}={','.join(names.split())}"
        header = hamipy(host(lab), "smi", query, "--format=csv").splitlines()[0].split(", ")
        found |= {
            f"hamipy smi {flag}={name}": [f"is headed {title}"]
            for name, title in zip(names.split(), header, strict=True)
        }
    found["hamipy get TYPE"] = _accepted(lab, ["get", "--sim"], TYPES)
    found["hamipy get -o FORMAT"] = _accepted(lab, ["get", "queue", "-o"], OUTPUTS)
    found["hamipy probe --only CHECK"] = [f"accepts {check.name}" for check in list_checks()]
    return found
