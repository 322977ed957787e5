"""What a MODEL patch reads from the graph around its sampler."""

from ..support.host import workflow
from ..support.pack import module

GraphNode = module("nodes.graph").GraphNode
GUIDE = "KineMaskGuide"


def of_class(graph, class_type):
    return [key for key, node in graph.items() if node["class_type"] == class_type]


def test_an_expert_without_its_guide_is_seen_from_the_other_sampler():
    for lost in (None, 0, 1):
        graph = workflow("wan_14b")
        first, second = samplers = of_class(graph, "KSamplerAdvanced")
        if lost is not None:
            inputs = graph[samplers[lost]]["inputs"]
            inputs["model"] = graph[inputs["model"][0]]["inputs"]["model"]
        assert GraphNode(graph, second).lacks_earlier(GUIDE) == (lost == 0)
        assert GraphNode(graph, first).next_guide_differs() == (lost == 1)


def test_the_whole_step_count_and_the_change_of_expert_are_read():
    graph, ltx = workflow("wan_14b"), workflow("ltx2")
    samplers = [GraphNode(graph, node) for node in of_class(graph, "KSamplerAdvanced")]
    assert [(each.whole_steps(), each.changes_model()) for each in samplers] == [(4, False), (4, True)]
    first = of_class(ltx, "SamplerCustomAdvanced")[0]
    ltx["split"] = {"class_type": "SplitSigmas", "inputs": {"sigmas": ltx[first]["inputs"]["sigmas"], "step": 4}}
    ltx[first]["inputs"]["sigmas"] = ["split", 0]
    assert GraphNode(ltx, first).whole_steps() == 8


def test_a_start_image_that_skips_the_drafts_crop_is_seen_even_behind_a_resize():
    for name, reader, picture in (("wan_14b", "WanImageToVideo", "start_image"), ("ltx2", "LTXVPreprocess", "image")):
        graph = workflow(name) | {"resize": {"class_type": "ImageScale", "inputs": {"image": ["1", 0]}}}
        place = GraphNode(graph, of_class(graph, GUIDE)[0])
        assert not place.starts_from_another_crop((832, 480))
        graph[of_class(graph, reader)[0]]["inputs"][picture] = ["resize", 0]
        assert place.starts_from_another_crop((832, 480))


def test_velocity_masks_start_image_counts_only_at_the_videos_shape():
    for size, other in (((832, 480), False), ((416, 240), False), ((0, 0), True), ((480, 832), True)):
        graph = workflow("goal_force", VelocityMask={"width": size[0], "height": size[1]})
        assert (
            GraphNode(graph, *of_class(graph, "KineMaskApplyControlNet")).starts_from_another_crop((832, 480)) == other
        )


def test_a_node_that_is_in_no_graph_finds_no_fault():
    place = GraphNode({}, "")
    faults = (
        place.lacks_earlier(GUIDE),
        place.next_guide_differs(),
        place.changes_model(),
        place.starts_from_another_crop((8, 8)),
    )
    assert not any(faults)
