import msgspec
import pytest

from volgrow.core.errors import Refused
from volgrow.csi.terms import AccessMode
from volgrow.kube.objects import Reference
from volgrow.platforms.kubernetes.objects.minimal import Pv
from volgrow.resizer.sources import MIGRATIONS, access_of, is_served_by, source_of

AWS, GCE, PORTWORX = "ebs.csi.aws.com", "pd.csi.storage.gke.io", "pxd.portworx.com"
AZURE_DISK, AZURE_FILE = "disk.csi.azure.com", "file.csi.azure.com"
ZONE, BETA_ZONE = "topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"
RWO, ROX, RWX, RWOP = "ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"


def volume(labels=None, annotations=None, **spec):
    metadata = {"name": "pv1", "labels": labels or {}, "annotations": annotations or {}}
    return msgspec.convert({"metadata": metadata, "spec": spec}, Pv)


def gce(labels=None, **spec):
    return volume(labels, gcePersistentDisk={"pdName": "d1"}, **spec)


TRANSLATIONS = [
    (AWS, volume(awsElasticBlockStore={"volumeID": "vol-1"}), "vol-1"),
    (AWS, volume(awsElasticBlockStore={"volumeID": "aws://zone-a/vol-1/"}), "vol-1"),
    (AWS, volume(awsElasticBlockStore={"volumeID": "aws:///vol-1"}), "vol-1"),
    (GCE, gce(), "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/d1"),
    (GCE, gce({ZONE: "us-east1-a", BETA_ZONE: "us-east1-b"}), "projects/UNSPECIFIED/zones/us-east1-b/disks/d1"),
    (GCE, gce({ZONE: "us-east1-a__us-east1-b"}), "projects/UNSPECIFIED/regions/us-east1/disks/d1"),
    (AZURE_DISK, volume(azureDisk={"diskURI": "/disks/d1", "kind": "managed"}), "/disks/d1"),
    (
        AZURE_FILE,
        volume(
            annotations={"kubernetes.io/azure-file-resource-group": "group"},
            azureFile={"secretName": "azure-storage-account-acme-secret", "shareName": "s", "secretNamespace": "keys"},
        ),
        "group#acme#s#pv1#keys",
    ),
    (
        AZURE_FILE,
        volume(azureFile={"secretName": "plain", "shareName": "s"}, claimRef={"namespace": "shop"}),
        "#plain#s#pv1#shop",
    ),
    ("cinder.csi.openstack.org", volume(cinder={"volumeID": "c1"}), "c1"),
    ("csi.vsphere.vmware.com", volume(vsphereVolume={"volumePath": "[store] a.vmdk"}), "[store] a.vmdk"),
    (PORTWORX, volume(portworxVolume={"volumeID": "p1"}), "p1"),
]


@pytest.mark.parametrize(("driver", "stored", "volume_id"), TRANSLATIONS)
def test_an_in_tree_volume_is_translated_for_its_own_driver_alone(driver, stored, volume_id):
    assert source_of(stored, driver).volume_id == volume_id
    assert [name for name in (*MIGRATIONS, "other.example.com") if is_served_by(stored, name)] == [driver]


@pytest.mark.parametrize(
    ("driver", "stored", "said"),
    [
        (AWS, volume(awsElasticBlockStore={"volumeID": "aws://zone-a/disk-1"}), "not of the form"),
        (GCE, gce({ZONE: "us-east1-a__us-west1-a"}), "one region"),
        (GCE, gce({ZONE: "east-a__east-b"}), "one region"),
        (AZURE_DISK, volume(azureDisk={"diskURI": "/d", "kind": "Shared"}), "only managed disks"),
        (AZURE_FILE, volume(azureFile={"secretName": "plain", "shareName": "s"}), "no secretNamespace"),
        (AWS, volume(csi={"driver": AWS}), "empty volume handle"),
    ],
)
def test_a_volume_that_cannot_be_named_is_refused_with_the_reason(driver, stored, said):
    with pytest.raises(Refused, match=said):
        source_of(stored, driver)


def test_a_portworx_secret_needs_both_annotations():
    notes = {"openstorage.io/auth-secret-name": "token"}
    disk = {"volumeID": "p1", "fsType": "xfs"}
    assert source_of(volume(annotations=notes, portworxVolume=disk), PORTWORX).expand_secret is None
    notes["openstorage.io/auth-secret-namespace"] = "keys"
    source = source_of(volume(annotations=notes, portworxVolume=disk), PORTWORX)
    assert (source.expand_secret, source.fs_type) == (Reference("token", "keys"), "xfs")


@pytest.mark.parametrize(("modes", "kept"), [([RWX], RWO), ([RWO, ROX], RWO), ([ROX], ROX)])
def test_a_gce_disk_keeps_only_a_mode_that_it_can_have(modes, kept):
    assert source_of(gce(accessModes=modes), GCE).access_modes == {kept}


def mode_sent(modes, *capabilities):
    stored = volume(csi={"driver": "d", "volumeHandle": "h"}, accessModes=modes)
    return access_of(stored, source_of(stored, "d"), frozenset(capabilities)).mode


@pytest.mark.parametrize(
    ("modes", "plain", "counting"),
    [
        ([RWOP], AccessMode.SINGLE_NODE_WRITER, AccessMode.SINGLE_NODE_SINGLE_WRITER),
        ([RWO], AccessMode.SINGLE_NODE_WRITER, AccessMode.SINGLE_NODE_MULTI_WRITER),
        ([ROX], AccessMode.MULTI_NODE_READER_ONLY, AccessMode.MULTI_NODE_READER_ONLY),
        ([RWO, ROX, RWX], AccessMode.MULTI_NODE_MULTI_WRITER, AccessMode.MULTI_NODE_MULTI_WRITER),
    ],
)
def test_access_modes_follow_what_the_driver_can_tell_apart(modes, plain, counting):
    assert (mode_sent(modes), mode_sent(modes, "SINGLE_NODE_MULTI_WRITER")) == (plain, counting)


@pytest.mark.parametrize("modes", [[], [RWO, ROX], [RWOP, RWX]])
def test_access_modes_that_csi_cannot_express_are_refused(modes):
    with pytest.raises(Refused, match="no access mode"):
        mode_sent(modes)
