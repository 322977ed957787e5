"""What a MODEL patch reads from the graph around its sampler."""

from .support.host import workflow
from .support.pack import module

Place = module("nodes.graph").Place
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
        assert Place(graph, second).lacks_earlier(GUIDE) == (lost == 0)
        assert Place(graph, first).lacks_later(GUIDE) == (lost == 1)


def test_a_start_image_that_skips_the_drafts_crop_is_seen():
    for name, reader, picture in (("wan_14b", "WanImageToVideo", "start_image"), ("ltx2", "LTXVPreprocess", "image")):
        graph = workflow(name)
        place = Place(graph, of_class(graph, GUIDE)[0])
        assert not place.starts_from_the_uncropped_picture()
        graph[of_class(graph, reader)[0]]["inputs"][picture] = ["1", 0]
        assert place.starts_from_the_uncropped_picture()


def test_a_node_that_is_in_no_graph_finds_no_fault():
    place = Place({}, "")
    faults = place.lacks_earlier(GUIDE), place.lacks_later(GUIDE), place.starts_from_the_uncropped_picture()
    assert not any(faults)
