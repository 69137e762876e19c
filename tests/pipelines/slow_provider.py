"""Ray's provider of local nodes for its autoscaler, as slow as a cloud. The autoscaler imports this."""

import time

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class SlowProvider(FakeMultiNodeProvider):
    def create_node_with_resources_and_labels(self, *arguments, **options):
        time.sleep(45)  # longer than a command waits on a cluster that has ordered nothing
        return super().create_node_with_resources_and_labels(*arguments, **options)
