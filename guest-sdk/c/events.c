// Partition values, event time and the node's inputs. Each column is fetched when it is first needed.

#include "internal.h"

// Every trigger has a row, so a column with none has not been fetched.
static struct {
    abi_column partition_values, came_from, origins;
    abi_list times, marks, inputs;
} events;

void hr__release_events(void) {
    hr__free_column(&events.partition_values);
    hr__free_column(&events.came_from);
    hr__free_column(&events.origins);
    hr__free_list(events.times);
    hr__free_list(events.marks);
    for (size_t index = 0; index < events.inputs.count; index++)
        hr__free_list(((abi_list *)events.inputs.items)[index]);
    hr__free_list(events.inputs);
    memset(&events, 0, sizeof events);
}

hr_bytes hr_partition_value(hr_record record) {
    if (events.partition_values.ends.count == 0) host_partition_values(&events.partition_values);
    return hr__bytes_at(&events.partition_values, record.row);
}

int64_t hr_event_time(hr_record record) {
    if (events.times.count == 0) host_times(&events.times);
    return ((const int64_t *)events.times.items)[record.row];
}

int64_t hr_mark(hr_record record) {
    if (events.marks.count == 0) host_marks(&events.marks);
    return hr__raise_to_fired(((const int64_t *)events.marks.items)[record.row]);
}

hr_bytes hr_came_from(hr_record record) {
    if (events.came_from.ends.count == 0) host_came_from(&events.came_from);
    return hr__bytes_at(&events.came_from, record.row);
}

hr_bytes hr_origin(hr_record record) {
    if (events.origins.ends.count == 0) host_origins(&events.origins);
    return hr__bytes_at(&events.origins, record.row);
}

hr_bytes hr_input_at(size_t index) {
    if (events.inputs.count == 0) host_inputs(&events.inputs);
    if (index >= events.inputs.count) return HR_NULL;
    abi_list entry = ((const abi_list *)events.inputs.items)[index];
    return (hr_bytes){entry.items, entry.count};
}

int64_t hr_node_mark(void) {
    abi_optional_time mark;
    host_node_mark(&mark);
    return mark.present ? mark.time : HR_NO_TIME;
}
