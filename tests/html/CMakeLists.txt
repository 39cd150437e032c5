find_program(KASSAY_CHROMIUM chromium)
if(NOT KASSAY_CHROMIUM)
  message(STATUS "kassay: the HTML report's browser test: left out, because chromium is missing (Ubuntu has only a snap)")
  return()
endif()

kassay_add_plugin(html_faults PLATFORM host SOURCES plugin.cpp)
kassay_pytest(html slow)
if(TEST pytest_html)
  set_property(TEST pytest_html APPEND PROPERTY ENVIRONMENT
    KASSAY_CHROMIUM=${KASSAY_CHROMIUM} KASSAY_PLUGIN=$<TARGET_FILE:html_faults>)
endif()
