"""The names that users cannot give to their own methods."""

_OF_THE_FIRST_RELEASE = """
    adjust_colors affine apply apply_sharding at_epoch batch batch_random_resize cache category_ids center_crop
    class_names collate color_jitter concat crop decode demux enhance_colors filter filter_camera_view filter_range
    flip flip_points fork functions gaussian_blur getstate_hook grayscale group_by_aspect groupby ignore_index
    large_scale_jitter list_files loader map mux normalize num_classes one_of open_files pad palette paste_objects
    patch_views perturb_objects photometric_distortion profile random_affine random_area_crop random_block_mask
    random_crop random_flip random_flip_points random_gaussian_blur random_grayscale random_map random_patch_mask
    random_resize random_resized_crop random_rotate random_rotate_points random_scale_points random_short_side
    random_size_crop random_solarize random_translate_points read_from_stream reduce_ex_hook
    register_datapipe_as_function register_function repeat replace_errors replay repr_hook reset resize rotate
    rotate_points rotation_views routed_decode scale_points seed set_getstate_hook set_reduce_ex_hook set_seed shard
    sharding_filter show show_steps shuffle shuffle_points solarize split str_hook subsample_points take through
    tiles to_node trace_as_dataframe translate_points unbatch views voxelize weighted zip
"""
RESERVED = frozenset(_OF_THE_FIRST_RELEASE.split())
"""Ours and torch's. Never add one, since someone's program may register it."""
