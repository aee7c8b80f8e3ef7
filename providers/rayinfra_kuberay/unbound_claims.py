"""Why a volume claim is not bound, in the words of whoever should provision it."""

from collections.abc import Iterable, Iterator

from rayinfra.provider import Obstacle
from rayinfra_kuberay.store.api import Object
from rayinfra_kuberay.store.causes import seen_at
from rayinfra_kuberay.store.objects import dig
from rayinfra_kuberay.watching import Mirror

# Most of what is said of a claim is no warning, so its events have a watch of their own.
SELECTOR = "involvedObject.kind=PersistentVolumeClaim"


def event_key(event: Object) -> str | None:
    name: str | None = dig(event, "involvedObject", "name")
    return name


def of_pods(pods: Iterable[Object], events: Mirror) -> Iterator[Obstacle]:
    for pod in pods:
        if dig(pod, "status", "phase") == "Pending" and not dig(pod, "spec", "nodeName"):
            for volume in pod["spec"].get("volumes") or ():
                if name := dig(volume, "persistentVolumeClaim", "claimName"):
                    yield from of_claim(name, events)


def of_claim(name: str, events: Mirror, uid: str | None = None) -> Iterator[Obstacle]:
    said = [e for e in events.get(name) if uid in (None, e["involvedObject"].get("uid"))]
    if said and not any(event.get("reason") == "ProvisioningSucceeded" for event in said):
        # While a provisioner fails, the controller goes on saying that it waits for it.
        last = max(said, key=lambda event: (event.get("type") == "Warning", seen_at(event)))
        yield Obstacle(f"the claim {name} is not bound: {last.get('message') or last['reason']}")
