"""TLS credentials. Whoever can connect to a Dask cluster can run code as its user, so ours all require them."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dask
from distributed import Security

from modeseek.config import ClusterSettings
from modeseek.core.errors import ClusterError, SettingsError

_ROLES = ("client", "scheduler", "worker")


def worker_environment(security: Security) -> dict[str, str]:
    """Give a local worker its credentials. Other users can read a process's arguments, but not its environment."""
    tls = security.get_tls_config_for_role("worker")
    return {
        "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": tls["ca_file"],
        "DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT": tls["cert"],
        "DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY": tls["key"],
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
    with _private_folder(settings) as folder:
        for name, text in in_memory.items():
            path = Path(folder, f"{name}.pem")
            path.touch(mode=0o600)
            path.write_text(text, encoding="ascii")
            paths[name] = str(path)
        yield paths


def _private_folder(settings: ClusterSettings) -> tempfile.TemporaryDirectory[str]:
    parent = settings.credentials_folder or dask.config.get(f"jobqueue.{settings.kind}.shared-temp-directory", None)
    parent = os.path.abspath(os.path.expanduser(os.path.expandvars(parent or "~")))
    remedy = "Set cluster.credentials_folder to a folder of yours that the compute nodes share."
    try:
        folder = tempfile.TemporaryDirectory(prefix=".modeseek-credentials-", dir=parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise ClusterError(f"The run's credentials cannot be written in {parent}: {error.strerror}. {remedy}") from None
    if os.stat(folder.name).st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        folder.cleanup()
        raise ClusterError(f"The disk of {parent} cannot keep the run's credentials from other users. {remedy}")
    return folder
