"""The entry point that opens this package's monitors.

Opening any store URL loads this module too, so a monitor is imported only when it is named.
"""

from collections.abc import Callable

from throttle_core import ConfigError, Decision, Limiter, hookimpl


@hookimpl
def throttle_open_monitor(name: str, limiter: Limiter) -> Callable[[Decision], None] | None:
    if name == "top":
        from ._recorder import TopMonitor

        return TopMonitor(limiter).record
    try:
        if name == "prometheus":
            from ._prometheus import open_counter
        elif name == "opentelemetry":
            from ._opentelemetry import open_counter
        else:
            return None
    except ImportError as error:
        raise ConfigError(
            f"monitor={name!r} lacks its library ({error}): "
            f'reinstall throttle from its clone or git URL, with its "{name}" extra'
        ) from None
    from ._metrics import MetricsMonitor

    return MetricsMonitor(limiter, open_counter).record
