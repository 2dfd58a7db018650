"""The subscription that the ARM stand-in serves: a few sizes, their prices, and one cluster's network."""

import base64

SUBSCRIPTION = "1111abcd-2222-3333-4444-555555555555"
TENANT = "99999999-8888-7777-6666-555555555555"
REGION = "eastus"
GROUP = "MC_Shop_shop_eastus"
GROUP_ID = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{GROUP}"
NETWORK = f"{GROUP_ID}/providers/Microsoft.Network"
SUBNET = f"{NETWORK}/virtualNetworks/aks-vnet-12345678/subnets/aks-subnet"
OWN_VNET = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/network/providers/Microsoft.Network/virtualNetworks/shop"
VNET_GUID = "a519e60a-cac0-40b2-b883-084477fe6f5c"
BOOTSTRAP_TOKEN = "abc123.0123456789secret"
KUBELET_CLIENT = "77777777-6666-5555-4444-333333333333"


def token_secret(token=BOOTSTRAP_TOKEN, **fields):
    token_id, secret = token.split(".")
    data = {"token-id": token_id, "token-secret": secret, "usage-bootstrap-authentication": "true"} | fields
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "bootstrap.kubernetes.io/token",
        "metadata": {"name": f"bootstrap-token-{token_id}", "namespace": "kube-system"},
        "data": {key: base64.b64encode(value.encode()).decode() for key, value in data.items()},
    }


def sku(name, family, vcpus, memory_gib, *, zones=("1", "2", "3"), restrictions=(), zone_details=(), **capabilities):
    capabilities = {
        "vCPUs": vcpus,
        "MemoryGB": memory_gib,
        "CpuArchitectureType": "x64",
        "HyperVGenerations": "V1,V2",
        "PremiumIO": True,
        "AcceleratedNetworkingEnabled": True,
        "LowPriorityCapable": True,
        "EncryptionAtHostSupported": True,
    } | capabilities
    return {
        "resourceType": "virtualMachines",
        "name": f"Standard_{name}",
        "size": name,
        "family": family,
        "locations": [REGION],
        "capabilities": [{"name": key, "value": str(value)} for key, value in capabilities.items() if value != ""],
        "locationInfo": [{"location": REGION, "zones": list(zones), "zoneDetails": list(zone_details)}],
        "restrictions": list(restrictions),
    }


def skus():
    ephemeral = {"EphemeralOSDiskSupported": True}
    ultra = [{"Name": ["2"], "capabilities": [{"name": "UltraSSDAvailable", "value": "True"}]}]
    not_in_zone_3 = {"type": "Zone", "values": [REGION], "restrictionInfo": {"zones": ["3"]}}
    not_here = {"type": "Location", "values": [REGION], "restrictionInfo": {"locations": [REGION]}}
    nvme = {"NvmeDiskSizeInMiB": 225280, "SupportedEphemeralOSDiskPlacements": "NvmeDisk", "HyperVGenerations": "V2"}
    return [
        sku("D2s_v3", "standardDSv3Family", 2, 8, CachedDiskBytes=50 * 2**30, MaxResourceVolumeMB=16384, **ephemeral),
        sku("D4s_v3", "standardDSv3Family", 4, 16, zone_details=ultra),
        sku("D8s_v3", "standardDSv3Family", 8, 32, CachedDiskBytes=40 * 2**30, MaxResourceVolumeMB=65536, **ephemeral),
        sku("D4as_v5", "standardDASv5Family", 4, 16, restrictions=[not_in_zone_3]),
        sku("D4ds_v6", "StandardDdsv6Family", 4, 16, **nvme, **ephemeral),
        sku("D2_v3", "standardDv3Family", 2, 8, HyperVGenerations="V1", PremiumIO=False, EncryptionAtHostSupported=""),
        sku("D4pls_v6", "StandardDplsv6Family", 4, 8, CpuArchitectureType="Arm64", HyperVGenerations="V2"),
        sku("E4s_v3", "standardESv3Family", 4, 32, zones=(), LowPriorityCapable=False),
        sku("NC4as_T4_v3", "Standard NCASv3_T4 Family", 4, 28, GPUs=1),
        sku("NV6ads_A10_v5", "StandardNVADSA10v5Family", 6, 55, GPUs=1),
        sku("NV4ads_V710_v5", "StandardNVadsV710v5Family", 4, 16, GPUs=1),
        sku("D4s_v99", "StandardDsv99Family", 4, 16),
        # None of these can be a node.
        sku("D16s_v3", "standardDSv3Family", 16, 64, restrictions=[not_here]),
        sku("B1ms", "standardBSFamily", 1, 2),
        sku("E8-4s_v3", "standardESv3Family", 8, 64),
        sku("DC2s_v3", "standardDCSv3Family", 2, 16),
        sku("NP10s", "standardNPSFamily", 10, 168, GPUs=1),
        sku("F4s_v2", "standardFSv2Family", 4, 8, CpuArchitectureType=""),
        {"resourceType": "disks", "name": "Premium_LRS", "size": "P1"},
    ]


def price(name, usd, suffix="", product="Virtual Machines Dv3 Series"):
    short = name.replace("_", " ") + suffix
    return {
        "armSkuName": f"Standard_{name}",
        "skuName": short,
        "meterName": short,
        "productName": product,
        "retailPrice": usd,
    }


def prices():
    on_demand = {"D2s_v3": 0.1, "D4s_v3": 0.2, "D8s_v3": 0.4, "D4as_v5": 0.21, "D2_v3": 0.11, "D4s_v99": 0.01}
    return [
        *(price(name, usd) for name, usd in on_demand.items()),
        *(price(name, usd / 4, " Spot") for name, usd in on_demand.items()),
        price("D2s_v3", 0.19, product="Virtual Machines Dv3 Series Windows"),
        price("D2s_v3", 0.3, product="Dv3 Series Cloud Services"),
        price("D2s_v3", 0.7, " Low Priority"),
    ]


def load_balancers():
    def balancer(name, **pools):
        identifier = f"{NETWORK}/loadBalancers/{name}"
        listed = [{"id": f"{identifier}/backendAddressPools/{p}", "name": p, "properties": v} for p, v in pools.items()]
        return {"id": identifier, "name": name, "properties": {"backendAddressPools": listed}}

    by_address = {"loadBalancerBackendAddresses": [{"name": "a", "properties": {"ipAddress": "192.0.2.4"}}]}
    return [
        balancer("kubernetes", **{"kubernetes": {}, "aksOutboundBackendPool": {}, "kubernetes-ipv6": {}}),
        balancer("kubernetes-internal", kubernetes=by_address),
        balancer("other", other={}),
    ]
