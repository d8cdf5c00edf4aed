"""Source steps, which turn the user's input into views and cameras.

The stages are in `auto`, `folder`, `video`, `model` and `rendered`. Those that read the user's files list them
(`listing`), inspect each photo (`photos`) or decode the video (`decoding`, `frame_selection`), group the views into
cameras (`cameras`, `known_views`), and attach masks and depth maps (`masks`, `depth_maps`, `depth_check`).
"""
