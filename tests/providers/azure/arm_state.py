"""The resources and long-running operations of the ARM stand-in, with ARM's rules for changing them."""

import base64
import copy
import re
import shlex
import time
from dataclasses import dataclass, field

from headrace.core.base.times import format_time
from tests.providers.azure import arm_schema, region

BILLING = "computeAksLinuxBilling"


class ArmError(Exception):
    def __init__(self, status, code, message="", **details):
        self.status, self.body = status, {"code": code, "message": message or code, **details}


@dataclass
class Failure:
    """Fails the creation of matching VMs, in the answer itself or later in the operation."""

    code: str
    message: str = "Allocation failed."
    immediate: bool = False
    size: str = ""
    zone: str = ""

    def matches(self, vm):
        size = vm["properties"]["hardwareProfile"]["vmSize"]
        return self.size in ("", size) and self.zone in ("", *vm.get("zones", ()))


@dataclass
class Operation:
    kind: str
    finish: object
    due: float
    result: dict = field(default_factory=lambda: {"status": "InProgress"})


class Subscription:
    def __init__(self):
        self.skus, self.prices, self.load_balancers = region.skus(), region.prices(), region.load_balancers()
        self.subnets = {region.SUBNET, f"{region.OWN_VNET}/subnets/nodes", f"{region.OWN_VNET}/subnets/extra"}
        self.security_groups = ["aks-agentpool-12345678-nsg", "bastion-nsg"]
        self.usages = {}
        # How many addresses each subnet has, and the only sizes that a policy allows.
        self.subnet_addresses, self.allowed_sizes = 4091, None
        self.image_versions = ["202601.01.0"]
        self.published_ms, self.image_architecture = {}, "x64"
        self.vms, self.nics, self.extensions, self.custom_data = {}, {}, {}, {}
        self.scale_sets = {}
        self.failures = []
        # Kinds of operation that stay in progress, such as "create".
        self.held = set()
        self.reserved_nics = set()
        self.operations = []
        self.created = []
        # Requests that ARM would call the client's mistake.
        self.violations = []

    def publish_image(self, version):
        self.image_versions.append(version)

    def boot_variables(self, name):
        lines = base64.b64decode(self.custom_data[name]).decode().splitlines()
        return dict(shlex.split(line)[1].split("=", 1) for line in lines if line.startswith("export "))

    def settle(self):
        for operation in self.operations:
            running = operation.result["status"] == "InProgress"
            if running and operation.kind not in self.held and operation.due <= time.monotonic():
                error = operation.finish()
                operation.result = {"status": "Failed", "error": error} if error else {"status": "Succeeded"}

    def _start(self, kind, finish):
        self.operations.append(Operation(kind, finish, time.monotonic() + 0.02))
        return len(self.operations) - 1

    def refuse(self, status, code, message):
        self.violations.append(f"{code}: {message}")
        raise ArmError(status, code, message)

    def check(self, body, type_name):
        if faults := arm_schema.faults(body, type_name):
            self.refuse(400, "InvalidRequestContent", "; ".join(faults))
        keys = [key.lower() for key in body.get("tags", {})]
        if len(set(keys)) < len(keys) or any(re.search(r"[<>%&\\?/]", key) for key in keys):
            self.refuse(400, "InvalidTagNameCharacters", str(keys))

    def find(self, table, name):
        if name.lower() not in table:
            raise ArmError(404, "ResourceNotFound", f"The Resource '{name}' was not found.")
        return table[name.lower()]

    def view(self, name, *, expand=False):
        vm = copy.deepcopy(self.find(self.vms, name))
        if not expand:
            vm["properties"].pop("instanceView", None)
        return vm | {"resources": list(self.extensions.get(name, {}).values())}

    def put_nic(self, name, body):
        self.check(body, "NetworkInterface")
        pools = {pool["id"] for each in self.load_balancers for pool in each["properties"]["backendAddressPools"]}
        for address in body["properties"]["ipConfigurations"]:
            wanted = {pool["id"] for pool in address["properties"].get("loadBalancerBackendAddressPools", ())}
            if address["properties"]["subnet"]["id"] not in self.subnets or not wanted <= pools:
                raise ArmError(400, "InvalidResourceReference", "A referenced resource was not found.")
        wanted = body["properties"]["ipConfigurations"]
        if self.used_addresses(wanted[0]["properties"]["subnet"]["id"], but=name) + len(wanted) > self.subnet_addresses:
            raise ArmError(400, "SubnetIsFull", "The subnet does not have enough capacity.")
        owner = self.nics.get(name, {}).get("properties", {}).get("virtualMachine")
        nic = self.nics[name] = body | {"id": f"{region.NETWORK}/networkInterfaces/{name}", "name": name}
        nic["properties"] |= {"provisioningState": "Updating"} | ({"virtualMachine": owner} if owner else {})
        return self._start("nic", lambda: nic["properties"].update(provisioningState="Succeeded"))

    def used_addresses(self, subnet_id, but=""):
        others = (nic["properties"].get("ipConfigurations", ()) for name, nic in self.nics.items() if name != but)
        return sum(each["properties"]["subnet"]["id"] == subnet_id for addresses in others for each in addresses)

    def delete_nic(self, name):
        if self.find(self.nics, name)["properties"].get("virtualMachine"):
            self.refuse(400, "NicInUse", name)
        if name in self.reserved_nics:
            raise ArmError(400, "NicReservedForAnotherVm", "Nic(s) in request is reserved for 180 seconds.")
        return self._start("nic", lambda: self.nics.pop(name, None) and None)

    def put_vm(self, name, body, *, only_if_missing):
        self.check(body, "VirtualMachine")
        if name in self.vms and only_if_missing:
            raise ArmError(412, "PreconditionFailed", "The resource exists.")
        if name in self.vms:
            self.refuse(409, "PropertyChangeNotAllowed", "Changing property 'customData' is not allowed.")
        nic = self._check_vm(name, body)
        if self.allowed_sizes and body["properties"]["hardwareProfile"]["vmSize"] not in self.allowed_sizes:
            check = {"path": "properties.hardwareProfile.vmSize", "operator": "In", "result": "False"}
            info = {"evaluationDetails": {"evaluatedExpressions": [check | {"targetValue": self.allowed_sizes}]}}
            raise ArmError(403, "RequestDisallowedByPolicy", additionalInfo=[{"type": "PolicyViolation", "info": info}])
        failure = next((failure for failure in self.failures if failure.matches(body)), None)
        if failure and failure.immediate:
            raise ArmError(409, failure.code, failure.message)
        self.custom_data[name] = body["properties"]["osProfile"].pop("customData", "")
        identifier = f"{region.GROUP_ID}/providers/Microsoft.Compute/virtualMachines/{name}"
        vm = self.vms[name] = body | {"id": identifier, "name": name}
        vm["properties"] |= {"provisioningState": "Creating", "timeCreated": format_time(int(time.time() * 1000))}
        nic["properties"]["virtualMachine"] = {"id": identifier}
        self.created.append(name)
        return self._start("create", lambda: self._finish_creation(vm, failure))

    def _check_vm(self, name, body):
        properties = body["properties"]
        sku = next(sku for sku in self.skus if sku["name"] == properties["hardwareProfile"]["vmSize"])
        can = {capability["name"]: capability["value"] for capability in sku["capabilities"]}
        image = "".join(properties["storageProfile"]["imageReference"].values())
        nic = self.nics.get(properties["networkProfile"]["networkInterfaces"][0]["id"].rpartition("/")[2])
        rules = {
            "name": len(name) <= 64,
            "zones": set(body.get("zones", ())) <= set(sku["locationInfo"][0]["zones"]),
            "generation": ("V2" if "gen2" in image else "V1") in can["HyperVGenerations"],
            "architecture": ("arm64" in image) == (can["CpuArchitectureType"] == "Arm64"),
            "imageReference": image.rpartition("/")[2] in self.image_versions
            or properties["storageProfile"]["imageReference"].keys() == {"publisher", "offer", "sku", "version"},
            "diffDiskSettings": "diffDiskSettings" not in properties["storageProfile"]["osDisk"]
            or can.get("EphemeralOSDiskSupported") == "True",
            "evictionPolicy": ("evictionPolicy" in properties) == (properties["priority"] == "Spot"),
            "customData": len(
                base64.b64decode(properties["osProfile"].get("customData") or properties["userData"], validate=True)
            )
            < 65536,
            "networkInterfaces": nic and nic["properties"]["provisioningState"] == "Succeeded",
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            self.refuse(400, "InvalidParameter", ", ".join(broken))
        return nic

    def _finish_creation(self, vm, failure):
        if vm["properties"]["provisioningState"] != "Creating":
            return {"code": "OperationPreempted", "message": "A more recent operation preempted this one."}
        vm["properties"]["provisioningState"] = "Failed" if failure else "Succeeded"
        if not failure:
            return None
        status = {"code": f"ProvisioningState/failed/{failure.code}", "level": "Error", "message": failure.message}
        vm["properties"]["instanceView"] = {"statuses": [status]}
        return {"code": failure.code, "message": failure.message}

    def patch_vm(self, name, body):
        self.check(body, "VirtualMachineUpdate")
        vm = self.find(self.vms, name)
        if body.keys() - {"tags", "identity"}:
            self.refuse(409, "PropertyChangeNotAllowed", str(sorted(body)))
        attached = vm.get("identity", {}).get("userAssignedIdentities", {})
        vm.update(body)
        if "identity" in body:
            vm["identity"]["userAssignedIdentities"] |= attached
        return self._start("update", lambda: None)

    def put_extension(self, vm_name, name, body):
        self.check(body, "VirtualMachineExtension")
        vm = self.find(self.vms, vm_name)
        if vm["properties"]["provisioningState"] != "Succeeded":
            raise ArmError(409, "OperationNotAllowed", "Cannot modify extensions in the VM when it is not running.")
        extension = self.extensions.setdefault(vm_name, {})[name] = body | {"id": f"{vm['id']}/extensions/{name}"}
        extension["properties"]["provisioningState"] = "Creating"
        return self._start("extension", lambda: extension["properties"].update(provisioningState="Succeeded"))

    def delete_vm(self, name):
        self.find(self.vms, name)["properties"]["provisioningState"] = "Deleting"
        return self._start("delete", lambda: self.evict(name))

    def evict(self, name):
        """Removes a VM at once, as a spot eviction does."""
        if vm := self.vms.pop(name, None):
            self.extensions.pop(name, None)
            del self.nics[name]["properties"]["virtualMachine"]
            if vm["properties"]["networkProfile"]["networkInterfaces"][0]["properties"]["deleteOption"] == "Delete":
                del self.nics[name]
