"""The renaming of stored keys."""

from typing import Any

type State = dict[str, Any]

# One item for each stored class that changes: all of its keys, with `old>new` for a renamed one.
# Format 1 names no classes, but each has a distinct set of keys.
_CLASS_KEYS = """
labels weights points>features;
relevance spread>std extent>value_range;
start end class_sizes>class_counts rows>samples;
budget window generators rows_seen next_measurement>next_update_row scales>statistics;
origin spread categorical skewed coordinate>output_index gap_coordinate>indicator_index
    first_missing>missing_by_default;
feature>input_index n_values>n_one_hot profile_coordinate>target_offset;
heads>columns values>categories coordinates>output_indices;
columns>one_hot profiles>targets most_profiles>max_slots n_profiles>n_inserted;
by_range rows_seen features>inputs categories>categorical_encoder sample>recent_rows
    sample_budget>recent_rows_budget next_review>next_check_row n_coordinates>n_features_out;
by_range rows_seen features>inputs categories>categorical_encoder sample>recent_rows
    sample_budget>recent_rows_budget next_review>next_check_row n_coordinates>n_features_out
    size>grid_size;
learner names>vote_names share_learned>sampling_rate rows_offered>n_rows_seen;
members width n_classes rule>strategy n_right>correct_counts n_answered>prediction_counts;
members width n_classes variances rule>strategy n_right>correct_counts
    n_answered>prediction_counts leads>accuracy_differences;
referees extension>augmenter n_chosen>selection_counts;
extensions>augmenters;
seed confidence>min_accuracy sample>sampling_rate right>correct_weights answered>total_weights
    rows_seen>n_rows_seen;
rate seed rows_seen>n_rows_seen;
missed>error_weights answered>total_weights says>vote_weights;
weights losses curvatures>hessians even_weights>prior_weights;
experts hints>context rows_seen>n_rows_seen;
stacker>meta_learner reaches>max_lookbacks right_in_trial>interval_correct_counts
    rows_in_trial>interval_row_count hints_before_previews>rollback_context;
budget window tiles metric log_factors gradient squared_gradient last_used>last_nonzero_rows
    used>active_features rows_scored>n_rows_scored;
budget seed window weights generators steps_taken>n_steps steps_earned>step_budget
    rows_seen>n_rows_seen;
lifetime gamma n_candidates sharpness metric>scales table_size>table_weight;
generator nodes boxes counts head>header times>split_times newest>list_head earlier>list_next;
budget window trees process first_rows affordable_rows>max_rows_per_tree
    regrowths_due>pending_rebuilds next_regrown>next_rebuild_index;
grove>ensemble;
accuracy grove>ensemble;
seed style>split_config n_groves_made>n_ensembles_created;
budget layers n_active rows_seen nursery>factory next_reshaping>next_resize_row
    n_coordinates>n_features;
label next share>probability heft>mean_weight;
generators nodes leaves sizes>node_counts n_shares>slot_counts newest>list_head
    earlier>list_next shares>leaf_values;
budget window trees recent_errors n_replaced rows_built_on>training_sizes length>max_window_size
    replacements_due>pending_replacements error>error_rate n_coordinates>n_features;
trees starts>offsets;
budget seed window n_fits rows_fitted rows_until_refit forest usual_length>default_window_size
    is_short_of_memory>is_memory_limited n_coordinates>n_features;
centres>means whiteners>precision_cholesky heights>log_normalizers;
is_cut_short>is_memory_limited axes>components bells>densities;
n_rounds forest is_cut_short>is_memory_limited;
budget seed window n_fits rows_fitted rows_until_refit layers accuracies
    usual_length>default_window_size is_short_of_memory>is_memory_limited
    n_coordinates>n_features grains>scanners advisers>auxiliaries stacker>meta_learner
    grown_width>fitted_width grown_classes>n_fitted_classes;
rows labels oldest_slot class_sizes>class_counts length>window_size;
labels old_error recent_error next_old_slot widest>max_width length>window_size
    n_chapters>n_intervals rows_in_chapter>interval_row_count points>features;
kind seed learner n_classes revision rows_seen relevance>importance_tracker
    horizon>window_controller space>transformer casebook>sample_buffer
    before_drift>reference_window usual_weight>mean_weight;
sums by_class>class_counts overconfidence>calibration_gaps scores>histograms;
baselines history>sums label_weights>class_weights;
groups>error_counts open_rows>partial_group_rows open_errors>partial_group_errors count>event_count
    events;
rows_seen overall recent drift timeline>history; codes texts>strings;
codes texts>strings in_use>bytes_after_pruning
"""
_RENAMES = {
    frozenset(names): names
    for keys in _CLASS_KEYS.split(";")
    if (names := {key.split(">")[0]: key.split(">")[-1] for key in keys.split()})
}


def rename_keys(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    names = _RENAMES.get(frozenset(node), {})
    return {names.get(key, key): rename_keys(child) for key, child in node.items()}


def name_fields(values: list[Any], names: str) -> State:
    return dict(zip(names.split(), values, strict=True))
