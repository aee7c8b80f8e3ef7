"""What each resource refers to and holds, for code that knows no kind."""

from collections.abc import Iterator, Mapping, Sequence

from attrs import evolve, frozen

from rayinfra.lifecycle.errors import DeclarationError
from rayinfra.lifecycle.live import SCHEDULE, SERVICE
from rayinfra.resources import services
from rayinfra.resources.base import Resource
from rayinfra.resources.clusters import (
    Cluster,
    ClusterSpec,
    ExistingCluster,
    SharedCluster,
    nodes,
    volumes_of,
)
from rayinfra.resources.jobs import Job, former_address, local_folder, local_modules
from rayinfra.resources.manifests import Manifest
from rayinfra.resources.outputs import Output, references
from rayinfra.resources.pods import SecretRef
from rayinfra.resources.schedules import Schedule
from rayinfra.resources.volumes import Volume, claim_of, volumes_in


@frozen(kw_only=True)
class Contents:
    # The resources that it names, other than in `depends_on`.
    uses: Sequence[Resource] = ()
    # Of the clusters that it brings about itself.
    specs: Sequence[ClusterSpec] = ()
    # The envs and volumes outside its specs.
    envs: Sequence[Mapping[str, str | SecretRef | Output]] = ()
    volumes: Sequence[Volume] = ()
    manifests: Sequence[Manifest] = ()
    # The local folder and packages that travel with it.
    folder: str | None = None
    modules: Sequence[str] = ()
    excludes: Sequence[str] = ()
    # The kinds of its objects that no plan lists otherwise.
    kinds: Sequence[str] = ()
    # The address that it had before a rename.
    moved_from: str | None = None
    # False if nothing is stored of it.
    stamped: bool = True
    # No stack owns its object.
    shared: bool = False
    # It is a piece of work that runs to an end.
    runs: bool = False
    # It runs the work that it `uses`, and the work before that, by itself and later.
    defers: bool = False

    def env_values(self) -> Iterator[str | SecretRef | Output]:
        own = [env for s in self.specs for env in (s.env, *(node.env for node in nodes(s)))]
        return (value for env in (*own, *self.envs) for value in env.values())


def contents(resource: Resource) -> Contents:
    held = _declared(resource)
    volumes = [*held.volumes, *(volume for spec in held.specs for volume in volumes_of(spec))]
    for volume in volumes_in(held.env_values()):
        reachable = [
            *volumes,
            *(v for used in held.uses if not isinstance(used, Job) for v in contents(used).uses),
        ]
        if volume not in reachable and not any(type(used) is ExistingCluster for used in held.uses):
            raise DeclarationError(
                f"{resource.address}: env names {volume.address}, which none of its pods mounts. "
                "Add it to the volumes of its ClusterSpec."
            )
        volumes.append(volume)
    return evolve(held, uses=[*held.uses, *volumes]) if volumes else held


def _declared(resource: Resource) -> Contents:
    match resource:
        case Cluster() | SharedCluster():
            return Contents(specs=[resource.spec], shared=isinstance(resource, SharedCluster))
        case ExistingCluster():
            return Contents(stamped=False)
        case Manifest():
            return Contents(manifests=[resource])
        case Volume():
            return Contents(manifests=[claim_of(resource)])
        case Schedule():
            return Contents(uses=resource.jobs, defers=True, kinds=[SCHEDULE])
        case Job(cluster=cluster, runtime_env=runtime_env):
            return Contents(
                uses=[
                    *([cluster] if isinstance(cluster, Resource) else ()),
                    *(output.job for output in references(resource.env)),
                ],
                specs=[cluster] if isinstance(cluster, ClusterSpec) else (),
                envs=[resource.env, resource.submitter.env],
                volumes=resource.submitter.volumes,
                folder=local_folder(resource),
                modules=local_modules(resource),
                excludes=[*resource.excludes, *(runtime_env.get("excludes") or ())],
                runs=True,
                moved_from=resource.moved_from and former_address(resource),
            )
        case services.Service():
            apps = services.applications(resource)
            return Contents(
                uses=[output.job for output in references([resource.env, *(a.args for a in apps)])],
                specs=[resource.cluster],
                envs=[resource.env],
                folder=services.local_folder(resource),
                modules=[str(module) for module in resource.py_modules],
                excludes=resource.excludes,
                kinds=[SERVICE],
            )
    raise NotImplementedError(f"the contents of a {type(resource).__name__}")
