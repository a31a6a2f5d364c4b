"""The scheduler that we start, and its TLS. Whoever can connect to it can run code as its user, so ours require it."""

import logging
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import dask
from distributed import Scheduler, Security, SpecCluster

from modeseek.config import ClusterSettings
from modeseek.core.errors import ClusterError, SettingsError
from modeseek.flow.cluster.leftovers import private_folder

_ROLES = ("client", "scheduler", "worker")
_CREDENTIALS_REMEDY = "Set cluster.credentials_folder to a folder of yours that the compute nodes share."
_DASK_LOGGERS = ("distributed", "bokeh", "tornado")
# Dask's HTTP ports ask for no credentials, and its usual pages show logs, call stacks and errors, and act as a proxy.
# So ours are on loopback, and serve nothing but a dashboard that was asked for.
HTTP_ADDRESS = "127.0.0.1:0"
# Dask's profiler wakes a process 100 times a second, and its check of the event loop 50 times.
_QUIET_TIMERS = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system_monitor.interval": "2s",
}
WORKER_SETTINGS = {
    "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
    **{f"DASK_{name.upper().replace('.', '__')}": str(value) for name, value in _QUIET_TIMERS.items()},
}


def batch_security(settings: ClusterSettings) -> Security:
    """The user's credentials, from our settings and then Dask's configuration, or else new ones for this run."""
    files = {}
    if settings.tls_ca_file:
        files["tls_ca_file"] = settings.tls_ca_file
    for role in _ROLES:
        if settings.tls_cert:
            files[f"tls_{role}_cert"] = settings.tls_cert
        if settings.tls_cert or settings.tls_key:
            files[f"tls_{role}_key"] = settings.tls_key or str(settings.tls_cert)
    # A client's certificate alone in Dask's configuration is meant for some other cluster.
    if not files and not dask.config.get("distributed.comm.tls.scheduler.cert"):
        return Security.temporary()
    for path in files.values():
        if not os.path.isfile(path):
            raise SettingsError(f"{path} does not exist. Check the cluster.tls_ settings.")
    security = Security(require_encryption=True, **files)
    for role in _ROLES:
        _require_usable(security, role)
    return security


def _require_usable(security: Security, role: str) -> None:
    remedy = (
        "Set cluster.tls_ca_file, tls_cert and tls_key, or all of Dask's distributed.comm.tls. "
        "With neither, the run makes credentials of its own."
    )
    try:
        context = security.get_connection_args(role)["ssl_context"]
    except OSError as error:
        raise SettingsError(f"The TLS files of the {role} cannot be used: {error}. {remedy}") from None
    if context is None:
        raise SettingsError(f"The TLS settings give the {role} no certificate or no authority. {remedy}")


@contextmanager
def worker_files(security: Security, settings: ClusterSettings) -> Iterator[dict[str, str]]:
    """The paths of a job's `ca_file`, `cert` and `key`. Those held in memory are written out until the block ends.

    A job script names only the paths, since the batch system keeps scripts and may show them to others.
    """
    tls = security.get_tls_config_for_role("worker")
    values = {"ca_file": tls["ca_file"], "cert": tls["cert"], "key": tls["key"] or tls["cert"]}
    in_memory = {name: value for name, value in values.items() if "\n" in value}  # as Dask tells them from paths
    paths = {name: os.path.abspath(value) for name, value in values.items() if name not in in_memory}
    if not in_memory:
        yield paths
        return
    parent = settings.credentials_folder or dask.config.get(f"jobqueue.{settings.kind}.shared-temp-directory", None)
    parent = os.path.abspath(os.path.expanduser(os.path.expandvars(parent or "~")))
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(private_folder(parent, ".modeseek-credentials-", partial(_write, in_memory)))
        except OSError as error:
            raise ClusterError(
                f"The run's credentials cannot be written in {parent}: {error.strerror}. {_CREDENTIALS_REMEDY}"
            ) from None
        yield paths | {name: str(folder / f"{name}.pem") for name in in_memory}


def _write(credentials: Mapping[str, str], folder: Path) -> None:
    if folder.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise ClusterError(
            f"The disk of {folder.parent} cannot keep the run's credentials from other users. {_CREDENTIALS_REMEDY}"
        )
    for name, text in credentials.items():
        path = folder / f"{name}.pem"
        path.touch(mode=0o600)
        path.write_text(text, encoding="ascii")


@contextmanager
def running_scheduler(
    security: Security, *, allowed_failures: int, dashboard: bool, host: str | None = None, interface: str | None = None
) -> Iterator[SpecCluster]:
    """A cluster with no workers, which admits only those who hold the credentials.

    A task ends in KilledWorker once more than `allowed_failures` workers have died with it.
    """
    if dashboard and not find_spec("bokeh"):
        raise SettingsError("cluster.dashboard needs the dashboard extra. Run `pip install bokeh`.")
    options = {
        "protocol": "tls://",
        "security": security,
        "host": host,
        "interface": interface,
        "port": 0,
        "dashboard": dashboard,
        "dashboard_address": HTTP_ADDRESS,
        "allowed_failures": allowed_failures,
    }
    routes = ["distributed.http.statics"] if dashboard else []
    with _dask_silenced():
        with dask.config.set({"distributed.scheduler.http.routes": routes, **_QUIET_TIMERS}):
            cluster = SpecCluster(scheduler={"cls": Scheduler, "options": options}, security=security)
        with cluster:
            yield cluster


@contextmanager
def _dask_silenced() -> Iterator[None]:
    """Keep Dask's messages from the screen, since our own errors say what matters.

    Dask's `silence_logs` mutes whole handlers, and a program may have given Dask the one that shows its own log.
    """

    def is_shown(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.CRITICAL or record.name.partition(".")[0] not in _DASK_LOGGERS

    with ExitStack() as stack:
        for name in _DASK_LOGGERS:
            for handler in logging.getLogger(name).handlers:
                handler.addFilter(is_shown)
                stack.callback(handler.removeFilter, is_shown)
        yield


def dashboard_link(cluster: SpecCluster) -> str:
    """Dask's own link would name the address that workers connect to, where the dashboard does not listen."""
    return f"http://127.0.0.1:{cluster.scheduler.http_server.port}/status"
