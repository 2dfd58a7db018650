"""What a VM printed as it booted, from its boot diagnostics."""

from headrace.providers.azure import vm as vms
from headrace.providers.azure.arm import CALL_ERRORS, Arm, describe, redact
from headrace.providers.azure.fleet import Fleet
from headrace.providers.cloud import BootReport


async def read_boot(arm: Arm, fleet: Fleet, provider_id: str) -> BootReport:
    name, failure = provider_id.rpartition("/")[2], ""
    if (vm := await fleet.get(name)) is None:
        return BootReport("the VM no longer exists")
    if vms.state_of(vm) == "Failed":
        statuses = vm["properties"].get("instanceView", {}).get("statuses") or ()
        errors = (f"{each.get('code')}: {each.get('message')}" for each in statuses if each.get("level") == "Error")
        failure = redact("; ".join(errors)) or "the VM failed"
    try:
        links = await arm.compute.virtual_machines.retrieve_boot_diagnostics_data(
            arm.settings.node_resource_group, name, sas_uri_expiration_time_in_minutes=5
        )
        # The link is a secret, and an error that was raised for the status would quote it.
        async with arm.http.get(links.serial_console_log_blob_uri or "") as response:
            if not response.ok:
                return BootReport(failure, why_no_console=f"its storage answered {response.status}")
            text = await response.text(errors="replace")
    except CALL_ERRORS as error:
        return BootReport(failure, why_no_console=describe(error).partition("?")[0])
    return BootReport(failure, "\n".join(map(redact, text.splitlines())))
